"""`holeshot status`, `swap` and `shadow`: requests to a running bridge."""

import json
from typing import Annotated, Any

import typer

from holeshot.cli.options import DEFAULT_BRIDGE, Bridge, Json
from holeshot.protocol import InputError

app = typer.Typer()

FlightId = Annotated[int | None, typer.Option(metavar="ID", help="Default: the only flight.")]
AllFlights = Annotated[bool, typer.Option("--all", help="Change every flight.")]


@app.command("status")
def print_status(bridge: Bridge = DEFAULT_BRIDGE, as_json: Json = False) -> None:
    """List a bridge's policies, flights and shadows.

    Example: holeshot status --json
    """
    from holeshot.clients import request

    bridge_status = request(bridge, "list")
    if as_json:
        print(json.dumps(bridge_status))
        return
    print(f"Policies: {', '.join(bridge_status['policies'])} (default: {bridge_status['default']})")
    for flight in bridge_status["flights"]:
        print(_format_flight(flight))
    if not bridge_status["flights"]:
        print("No flight is in the air.")


def _format_flight(flight: dict[str, Any]) -> str:
    name = f" {flight['name']!r}" if flight["name"] else ""
    budget = "lockstep" if flight["lockstep"] else f"budget {flight['budget_ms']:.1f} ms"
    counts = ", ".join(f"{flight[key]} {key}" for key in ("ok", "late", "failsafe", "superseded"))
    lines = [
        f"Flight {flight['flight']}{name}: {flight['policy']}, {budget}",
        f"  {counts}; {_format_percentiles(flight['latency_ms'])}",
    ]
    if link := flight.get("link"):
        loss = "" if link.get("loss") is None else f", {link['loss']:.1%} loss"
        lines.append(
            f"  link {link['transport']!r}, {link['encoding']!r}: {link['mbit_per_s']:.1f} Mbit/s, "
            f"{link['jitter_ms']:.1f} ms jitter{loss}"
        )
    if flight["loading"]:
        lines.append(f"  loading {', '.join(flight['loading'])}")
    if not flight["connected"]:
        lines.append("  disconnected; its client may still resume it")
    if flight["fault"]:
        lines.append(f"  fault: {flight['fault']!r}")
    if shadow := flight["shadow"]:
        mean = shadow["mean_difference"]
        difference = " ".join(f"{value:.3f}" for value in mean) if mean else "(not comparable)"
        lines.append(
            f"  shadow {shadow['policy']}: {shadow['frames']} frames, {shadow['faults']} faults; "
            f"{_format_percentiles(shadow['policy_ms'])}; mean difference {difference}"
        )
    return "\n".join(lines)


def _format_percentiles(times_ms: dict[str, float]) -> str:
    return f"median {times_ms['p50']:.2f} ms, p99 {times_ms['p99']:.2f} ms"


@app.command("swap")
def swap_policy(
    name: Annotated[str, typer.Argument(help="The policy that takes over.")],
    bridge: Bridge = DEFAULT_BRIDGE,
    flight: FlightId = None,
    all_flights: AllFlights = False,
    as_json: Json = False,
) -> None:
    """Swap the policy in flight. It returns once the new one is active.

    Example: holeshot swap pencilnet --flight 1
    """
    _request_change(
        "swap",
        name,
        bridge,
        _select_flight(bridge, flight, all_flights),
        as_json,
        f"is flown by {name}",
    )


@app.command("shadow")
def set_shadow(
    name: Annotated[str | None, typer.Argument(help="Leave it out to stop the shadow.")] = None,
    bridge: Bridge = DEFAULT_BRIDGE,
    flight: FlightId = None,
    all_flights: AllFlights = False,
    as_json: Json = False,
) -> None:
    """Run a second policy on a flight's frames without applying its controls.

    `status` compares the two, and `swap` promotes it. Example: holeshot shadow pencilnet
    """
    outcome = f"is shadowed by {name}" if name else "has no shadow"
    _request_change(
        "shadow", name, bridge, _select_flight(bridge, flight, all_flights), as_json, outcome
    )


def _select_flight(bridge: str, flight_id: int | None, all_flights: bool) -> int | None:
    """Return the flight to change, or None for all of them."""
    from holeshot.clients import request

    if all_flights and flight_id is not None:
        raise InputError("give either --flight or --all")
    if all_flights or flight_id is not None:
        return flight_id
    flight_ids = [flight["flight"] for flight in request(bridge, "list")["flights"]]
    if not flight_ids:
        raise InputError("no flight is in the air")
    if len(flight_ids) > 1:
        raise InputError(
            f"flights {', '.join(map(str, flight_ids))} are in the air; give --flight ID or --all"
        )
    return flight_ids[0]


def _request_change(
    action: str, name: str | None, bridge: str, flight: int | None, as_json: bool, outcome: str
) -> None:
    from holeshot.clients import request

    for flight_id in request(bridge, action, flight=flight, policy=name):
        line = json.dumps({"flight": flight_id, "policy": name})
        print(line if as_json else f"Flight {flight_id} {outcome}.")
