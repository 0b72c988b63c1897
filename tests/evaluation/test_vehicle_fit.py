from dataclasses import replace

import numpy as np
import pytest

from holeshot.bridge.recording.reader import Step
from holeshot.evaluation.vehicle_fit import fit_vehicle, format_fit
from holeshot.protocol import Camera, Control, Gate, InputError, Pose, Reply, Vehicle
from holeshot.protocol.headers import FrameHeader
from holeshot.simulators.builtin.airframes import RACER
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.race import Rules
from holeshot.simulators.stabiliser import Stabiliser
from holeshot.simulators.tracks import Track
from holeshot.simulators.vehicle_file import load_airframe

AIRFRAME = replace(
    RACER, thrust_to_weight=5.0, motor_lag_s=0.04, rotor_drag_per_s=0.4, body_drag_per_m=0.01
)
TRACK = Track("open", (Gate((90, 0, 50), 0.0),), Pose((0, 0, 50)))


def record_flight(amplitude, kind="rates", **rules):
    """Return a Hello that declares the wrong vehicle, and 10 s of random manoeuvres."""
    camera = Camera.from_fov(8, 8, 90)
    simulator = Simulator(TRACK, Rules(**rules), airframe=AIRFRAME, camera=camera)
    stabiliser = Stabiliser(AIRFRAME.vehicle)
    steps = []
    for values in np.random.default_rng(0).uniform(-amplitude, amplitude, (12, 4)).repeat(50, 0):
        control = Control.sticks(*values)
        if frame := simulator.capture():
            if kind == "rates":
                control = stabiliser.compute_rates(control, simulator.quad.get_true_state(), 1 / 60)
            sensors = {"captured_s": frame.captured_s, "odometry": frame.odometry, "imu": frame.imu}
            reply = Reply(len(steps), control, "ok")
            steps.append(Step(0.0, FrameHeader(len(steps), 8, 8, **sensors), reply=reply))
            simulator.apply(reply)
        simulator.advance(1 / 60)
    return replace(simulator.hello(), vehicle=Vehicle(), lockstep=True), steps


def test_fit_recovers_airframe(tmp_path):
    hello, steps = record_flight(1.0)
    fit = fit_vehicle(hello, steps)
    (tmp_path / "quad.toml").write_text(format_fit(fit, hello))
    fitted = load_airframe(tmp_path / "quad.toml", RACER)
    assert fitted.thrust_to_weight == pytest.approx(5.0, rel=0.02)
    assert fitted.motor_lag_s == pytest.approx(0.04, rel=0.15)
    assert fitted.response_s == pytest.approx(0.048, rel=0.15)
    assert fitted.rotor_drag_per_s == pytest.approx(0.4, rel=0.15)
    assert fit.estimates["body_drag_per_m"][0] == pytest.approx(0.01, abs=0.004)


def test_hover_determines_only_thrust():
    fit = fit_vehicle(*record_flight(0.0))
    assert [key for key in fit.estimates if fit.is_determined(key)] == ["thrust_to_weight"]


def test_drag_needs_odometry():
    hello, steps = record_flight(1.0, odometry=False)
    assert "# rotor_drag_per_s is not determined" in format_fit(fit_vehicle(hello, steps), hello)


def test_stick_flight_is_refused():
    with pytest.raises(InputError, match="record a policy that gives rates"):
        fit_vehicle(*record_flight(0.5, kind="sticks"))
