"""One flight in AirSim: loading the level, taking off, counting gates and building frames."""

import contextlib
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from holeshot.connectors.airsim import scene_discovery
from holeshot.connectors.airsim.api_adapter import AirSimApi, ImageResponse, Move
from holeshot.connectors.airsim.rpc import RpcClient, RpcError
from holeshot.connectors.common.gate_transforms import (
    get_height_offset_m,
    translate_gates,
    translate_point,
)
from holeshot.connectors.common.rate_command import RaceProgress, RateCommandAdapter
from holeshot.connectors.common.state_buffer import OdometryBuffer
from holeshot.connectors.common.thrust_curve import ThrustCurve
from holeshot.protocol import (
    Course,
    Frame,
    Hello,
    HoleshotError,
    InputError,
    LinkError,
    Odometry,
    Pose,
    Vehicle,
)
from holeshot.protocol.messages import CONTROL_KINDS
from holeshot.protocol.rotations import (
    euler_to_quaternion,
    multiply_quaternions,
    quaternion_to_euler,
    rotate_vector,
)
from holeshot.simulators.lap_timer import LapTimer
from holeshot.simulators.tracks import Track

_GATE_TIMEOUT_S = 60.0  # of simulated time, for one gate
_NO_GATE_PASSED = 65535
_LEVEL_UNLOAD_S = 2.0  # until the previous level's RPC server has stopped
_LEVEL_TIMEOUT_S = 60.0
_SETTLE_TIMEOUT_S = 10.0


@dataclass(frozen=True, slots=True)
class AirSimConfig:
    address: str = "127.0.0.1:41451"
    vehicle_name: str | None = None
    camera_name: str | None = None
    gates: scene_discovery.GateNamePattern = field(default_factory=scene_discovery.GateNamePattern)
    course: Course | None = None  # in place of the scene's gates
    laps: int = 1
    speed_mps: float | None = None
    level: str | None = None
    tier: int | None = None  # racing builds only
    fps: float = 60.0
    depth: bool = False
    curve: ThrustCurve = field(default_factory=lambda: ThrustCurve(0.59))
    vehicle: Vehicle | None = None


def create_vehicle(curve: ThrustCurve) -> Vehicle:
    return Vehicle(curve.max_thrust_mps2, (6.0, 6.0, 3.0), radius_m=0.4, response_s=0.06)


def _load_level(config: AirSimConfig) -> bool:
    """Return False if AirSim refuses the level. Loading one restarts the RPC server."""
    with (
        contextlib.closing(RpcClient(config.address)) as rpc,
        contextlib.suppress(LinkError),  # the server may stop before it responds
    ):
        is_refused = rpc.call("simLoadLevel", config.level) is False
        time.sleep(_LEVEL_UNLOAD_S)
        return not is_refused
    return True


def _connect(address: str, timeout_s: float) -> RpcClient:
    deadline_s = time.perf_counter() + timeout_s
    while True:
        try:
            return RpcClient(address)
        except LinkError:
            if time.perf_counter() >= deadline_s:
                raise
            time.sleep(0.2)


class AirSimSession:
    """Scene set-up, race progress and moves, shared by lockstep and real time."""

    def __init__(self, config: AirSimConfig, skipped: Counter[str]) -> None:
        self.skipped = skipped
        self.stopped = False
        self._config = config
        self._has_sent_frame = False
        is_level_refused = config.level is not None and not _load_level(config)
        self._rpc = _connect(config.address, _LEVEL_TIMEOUT_S if config.level else 0.0)
        try:
            self.api = AirSimApi(self._rpc, config.vehicle_name, config.camera_name)
            if is_level_refused and not self.api.is_racing:
                raise InputError(
                    f"{self.api.name} did not load the level {config.level!r}: it is unknown, or "
                    "it is already loaded, in which case omit --level"
                )
            self._prepare(self._rpc, config)
        except BaseException:
            self._rpc.close()
            raise

    def _prepare(self, rpc: RpcClient, config: AirSimConfig) -> None:
        api = self.api
        if config.tier and not api.is_racing:
            raise InputError(f"--tier is for the racing builds, and this is {api.name}")
        camera = scene_discovery.find_camera(rpc, api)
        if config.depth:
            scene_discovery.validate_depth(rpc, api, camera)
        self._camera_from_body = euler_to_quaternion(0.0, camera.tilt_rad, 0.0)
        if config.tier:
            rpc.call("simStartRace", config.tier)
        course = self._find_course()
        self._take_off()
        state, self._start_s, _ = scene_discovery.read_state(rpc, api)
        self._lift_m = (
            0.0,
            0.0,
            get_height_offset_m(course.gates if course else (), (0.0, 0.0, 0.0)),
        )
        self._position_m = translate_point(state.position_m, self._lift_m)
        self._lap_timer = None
        self._time_s = self._last_gate_s = self._start_s
        if course:
            start = Pose(self._position_m, quaternion_to_euler(state.world_from_body)[2])
            gates = translate_gates(course.gates, self._lift_m)
            course = replace(course, gates=gates, start=start, end_m=None)
            self._lap_timer = LapTimer(Track("AirSim", gates, start), course.laps)
        self.progress = RaceProgress(self._lap_timer.gates_total if self._lap_timer else 0)
        vehicle = config.vehicle or create_vehicle(config.curve)
        self._odometry_buffer = OdometryBuffer()
        self._odometry_buffer.add(self._start_s, state)
        self._hello = Hello(
            name=api.name,
            camera=camera,
            vehicle=vehicle,
            course=course,
            fps=config.fps,
            odometry=True,
            controls=CONTROL_KINDS,
        )
        self._rate_adapter = RateCommandAdapter(self._hello, config.curve, lambda: self._time_s)

    def _find_course(self) -> Course | None:
        config = self._config
        if config.course:
            return config.course
        noisy = (config.tier or 1) > 1
        gates = scene_discovery.find_gates(self._rpc, self.api, config.gates, noisy)
        if not gates:
            return None
        error_m = 3.0 if noisy else 0.3
        return Course(gates, config.laps, prior_error_m=error_m, speed_mps=config.speed_mps)

    def _take_off(self) -> None:
        rpc = self._rpc
        vehicle = self.api.vehicle
        rpc.call("simPause", False)
        rpc.call("enableApiControl", True, vehicle)
        rpc.call("armDisarm", True, vehicle)
        deadline_s = time.perf_counter() + _SETTLE_TIMEOUT_S
        while scene_discovery.read_state(rpc, self.api)[2]:
            try:
                rpc.call("takeoff", 20.0, vehicle)
                return
            except RpcError as error:  # above 0.05 m/s, as while it drops from its spawn point
                if "already moving" not in str(error) or time.perf_counter() > deadline_s:
                    raise
                time.sleep(0.1)

    @property
    def done(self) -> bool:
        return self.stopped or self.progress.is_over

    def hello(self) -> Hello:
        return self._hello

    def get_status(self) -> str:
        return str(self.progress)

    def _handle_state(self, response: Any) -> None:
        state, time_s, _ = self.api.parse_state(response)
        if state is None:
            self.skipped["NaN poses"] += 1
            return
        self._odometry_buffer.add(time_s, state)
        position_m = translate_point(state.position_m, self._lift_m)
        lap_timer = self._lap_timer
        if lap_timer and time_s > self._time_s:
            if not self._config.tier:
                lap_timer.update(self._position_m, position_m, time_s, time_s - self._time_s)
                self._update_gate_count(lap_timer.gates_passed)
            if time_s - self._last_gate_s > _GATE_TIMEOUT_S:
                self.progress.reason = (
                    f"ran out of time before gate {self.progress.gates_passed + 1}"
                )
        self._position_m = position_m
        self._time_s = time_s

    def _update_gate_count(self, gates_passed: int) -> None:
        progress = self.progress
        if gates_passed > progress.gates_passed:
            progress.gates_passed = gates_passed
            self._last_gate_s = self._time_s
            if gates_passed >= progress.gates_total:
                progress.time_s = self._time_s - self._start_s
                progress.finished = True

    def _poll_race_status(self, rpc: RpcClient) -> None:
        """Read the simulator's gate count, since a race's gate poses may be noisy."""
        if self._config.tier and self._lap_timer:
            last = rpc.call("simGetLastGatePassed", self.api.vehicle)
            self._update_gate_count(0 if last == _NO_GATE_PASSED else last + 1)
            if rpc.call("simGetDisqualified", self.api.vehicle):
                self.progress.reason = "disqualified"

    def _build_frame(self, image_response: ImageResponse) -> Frame | None:
        """Use the camera's pose at capture as odometry: a Camera is at the body origin."""
        state = self._odometry_buffer.get_state_at(image_response.time_s)
        if image_response.image is None or image_response.camera is None or state is None:
            self.skipped["empty images" if image_response.image is None else "NaN poses"] += 1
            return None
        if not self._has_sent_frame:  # the race time starts after the policy's warm-up
            self._has_sent_frame = True
            self._start_s = self._last_gate_s = image_response.time_s
        odometry = Odometry(
            translate_point(image_response.camera[0], self._lift_m),
            state.velocity_mps,
            multiply_quaternions(image_response.camera[1], self._camera_from_body),
            state.rates_radps,
        )
        next_gate = self.progress.gates_passed if self._lap_timer else None
        captured_s = image_response.time_s - self._start_s
        return Frame(
            image_response.image,
            captured_s,
            odometry,
            (),
            next_gate,
            depth_m=image_response.depth_m,
        )

    def _compute_move(self, duration_s: float) -> Move:
        """AirSim's own controller flies attitude and velocity; all else is converted to rates."""
        state = self._odometry_buffer.get_state_at(self._time_s)
        assert state is not None  # `_prepare` adds the first
        control = self._rate_adapter.get_control()
        if control and control.kind == "attitude":
            thrust_mps2 = control.values[0] * self._hello.vehicle.max_thrust_mps2
            throttle = self._config.curve.get_throttle(thrust_mps2)
            return self.api.encode_attitude_move(control.values[1:], throttle, duration_s)
        if control and control.kind == "velocity":
            heading = euler_to_quaternion(0.0, 0.0, quaternion_to_euler(state.world_from_body)[2])
            velocity_mps = rotate_vector(heading, control.values[:3])
            return self.api.encode_velocity_move(velocity_mps, control.values[3], duration_s)
        rates, throttle = self._rate_adapter.compute_command(state, self._time_s)
        return self.api.encode_rates_move(rates, throttle, duration_s)

    def close(self) -> None:
        """Unpause the simulator, and leave the drone hovering."""
        with contextlib.suppress(HoleshotError):
            self._rpc.call("simPause", False)
            self._rpc.send_move("hover", self.api.vehicle)
        self._rpc.close()
