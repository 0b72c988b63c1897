"""`holeshot sitl`."""

import contextlib
import json
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from holeshot.cli import connector_runner
from holeshot.cli.connector_runner import print_status
from holeshot.cli.options import Json, Seed
from holeshot.cli.options import connector as connector_options
from holeshot.cli.options import race as race_options
from holeshot.protocol import InputError

if TYPE_CHECKING:
    from holeshot.connectors.sitl.flight import SitlConfig
    from holeshot.connectors.sitl.simulation import Simulation

app = typer.Typer()
_SWITCH_INTERVAL_S = 0.0005  # the physics thread must get the GIL every millisecond


class FirmwareName(StrEnum):
    px4 = "px4"
    ardupilot = "ardupilot"
    betaflight = "betaflight"


@app.command("sitl")
def run_sitl(
    firmware: Annotated[FirmwareName, typer.Argument(help="The firmware that is running.")],
    address: Annotated[
        str,
        typer.Argument(
            help="Usually udpin:127.0.0.1:14540 for px4, tcp:127.0.0.1:5760 for ardupilot and "
            "tcp:127.0.0.1:5761 for betaflight."
        ),
    ],
    track: Annotated[str, Option(metavar="NAME|FILE", help="In the local frame.")] = "circle",
    policy: Annotated[str, Option(metavar="NAME[=file.py:Class|=model.onnx]")] = "corners",
    runs: race_options.Runs = 1,
    fail: Annotated[
        list[str] | None,
        Option(metavar="NAME|all", help="Inject this failure in place of racing. Repeatable."),
    ] = None,
    speed: Annotated[float, Option(min=0.1, max=100, metavar="M/S", help="Top speed.")] = 2.0,
    laps: connector_options.Laps = None,
    prior_error: race_options.PriorError = 1.0,
    seed: Seed = 0,
    fps: Annotated[float, Option(min=10, max=240, help="Of the simulated camera.")] = 30.0,
    camera_delay_ms: Annotated[
        float, Option(min=0, max=400, help="Of the simulated camera. The connector measures it.")
    ] = 40.0,
    bridge: connector_options.BridgeUrl = None,
    budget_ms: connector_options.BudgetMs = None,
    as_json: Json = False,
) -> None:
    """Rehearse a real flight against a running SITL: arm, take off, hand over and race.

    It arms only firmware that proves itself a simulation. See docs/sitl.md.

    Example: holeshot sitl px4 udpin:127.0.0.1:14540 --speed 4 --runs 5
    """
    from holeshot.connectors.sitl.flight import SitlConfig
    from holeshot.simulators.race import Rules
    from holeshot.simulators.tracks import load_track

    failures = _select_failures(fail or [], firmware)
    loaded_track = load_track(track)
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    with contextlib.ExitStack() as stack:
        stack.enter_context(connector_runner.SignalHandler())
        simulation = _open_simulation(stack, firmware, address)
        config = SitlConfig(
            url=stack.enter_context(connector_runner.connect_or_start_bridge(bridge, policy)),
            policy=policy.partition("=")[0],
            track=loaded_track,
            rules=Rules(laps, seed, speed, prior_error_m=prior_error),
            camera=None,
            fps=fps,
            camera_delay_s=camera_delay_ms / 1000,
            budget_s=budget_ms and budget_ms / 1000,
        )
        successes = _run_flights(simulation, config, runs, failures, as_json)
    outcome = "failures ended safely" if failures else "races finished"
    print_status(f"{sum(successes)} of {len(successes)} {outcome}.")
    raise typer.Exit(0 if all(successes) else 1)


def _select_failures(names: list[str], firmware: FirmwareName) -> list[str]:
    from holeshot.connectors.sitl.failures import FAILURES

    available = [name for name in FAILURES if name != "angle-mode" or firmware == "betaflight"]
    if unknown := set(names) - {*available, "all"}:
        raise InputError(
            f"--fail {min(unknown)}: {firmware} has no such failure; "
            f"choose from all, {', '.join(available)}"
        )
    return available if "all" in names else names


def _open_simulation(
    stack: contextlib.ExitStack, firmware: FirmwareName, address: str
) -> Simulation:
    """Connect, and refuse the settings that `holeshot connect` would refuse, before arming."""
    from holeshot.connectors.autopilots.autopilot import UnsafeSetupError
    from holeshot.connectors.common.ports import Port, open_port
    from holeshot.connectors.sitl.betaflight_simulation import BetaflightSimulation
    from holeshot.connectors.sitl.mavlink_simulations import ArduCopterSimulation, Px4Simulation

    if address.partition(":")[0].lower() not in ("udp", "udpin", "udpout", "tcp"):
        raise InputError(
            f"{address} is not a SITL's address; write udpin:HOST:PORT or tcp:HOST:PORT"
        )
    simulation_types: dict[FirmwareName, Callable[[Port], Simulation]] = {
        FirmwareName.px4: Px4Simulation,
        FirmwareName.ardupilot: ArduCopterSimulation,
        FirmwareName.betaflight: BetaflightSimulation,
    }
    port = stack.enter_context(contextlib.closing(open_port(address, 0, Counter())))
    print_status(f"Waiting for {firmware} on {port.name} to be ready.")
    simulation = simulation_types[firmware](port)
    stack.callback(simulation.close)
    autopilot = simulation.connect_autopilot(Counter())
    if autopilot.problems:
        raise UnsafeSetupError(autopilot.title, autopilot.problems)
    print_status(f"{autopilot.title} is a simulation, and is set up safely.")
    return simulation


def _run_flights(
    simulation: Simulation, config: SitlConfig, runs: int, failures: list[str], as_json: bool
) -> list[bool]:
    from holeshot.connectors.sitl.failures import inject_failure
    from holeshot.connectors.sitl.flight import SitlFlight
    from holeshot.connectors.sitl.race import run_race

    successes = []
    delay_s = None
    for seed in range(config.rules.seed, config.rules.seed + runs):
        seeded_config = replace(config, rules=replace(config.rules, seed=seed))
        for failure in failures or [""]:
            with SitlFlight(simulation, seeded_config, delay_s) as flight:
                delay_s = flight.vehicle.camera_delay_s or 0.0
                outcome = inject_failure(flight, failure) if failure else run_race(flight)
            tally = flight.tally.result()
            result = asdict(outcome) | {
                "firmware": flight.vehicle.hello().name,
                "seed": seed,
                "camera_delay_ms": round(1000 * delay_s, 1),
                "frames": tally.frames,
                "late_frames": tally.late_frames,
                "latency_ms": tally.latency_ms(),
                "skipped": dict(+flight.skipped),
            }
            print(json.dumps(result) if as_json else _format_result(result), flush=True)
            successes.append(outcome.reason is None)
    return successes


def _format_result(result: dict[str, Any]) -> str:
    if "failure" in result:
        outcome = f"FAILED, {result['reason']}" if result["reason"] else "ended safely"
        text = f"{result['failure']} at {result['speed_mps']:.1f} m/s: {outcome}"
        text += f" ({result['status']})"
    else:
        text = result["reason"] or f"finished in {result['time_s']:.2f} s"
        text += f"; {result['gates_passed']} of {result['gates_total']} gates"
        text += "".join(f"; interrupted: {cause}" for cause in result["interruptions"])
    return connector_runner.strip_control_characters(f"Seed {result['seed']}: {text}.")
