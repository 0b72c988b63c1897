"""AirSim's msgpack-rpc server, in each dialect. Like rpclib, it counts a call's arguments."""

import math
import re
import threading
import time

import cv2
import msgpack
import numpy as np
from scipy.spatial.transform import Rotation

from holeshot.protocol import Control
from holeshot.simulators.builtin.airframes import RACER
from tests.support.fakes.servers import ThreadedTcpServer
from tests.support.fakes.world import FLIP, to_ned_quaternion

DIALECTS = ("airsim", "colosseum", "cosys", "racing", "old")
HOVER = 0.59
CAMERA_AHEAD_M = 0.25
_EPOCH_NS = 1_700_000_000 * 10**9


class FakeAirSim(ThreadedTcpServer):
    def __init__(self, world, dialect="airsim", *, version=None, bgr=None):
        self.world = world
        self.dialect = dialect
        self.version = version or (4 if dialect == "cosys" else 1)
        self.bgr = dialect != "cosys" if bgr is None else bgr
        self.paused = self.api = self.armed = self.flying = False
        self.level = self.tier = None
        self.empty_images = self.nan_poses = 0  # counts of the next responses to corrupt
        self.multirotor = True
        self.levels = ("Blocks", "Soccer_Field_Easy")
        self.loading_s = 0.0  # for which the server drops connections after a level change
        self.cancel_delay_s = 0.0  # from a move's arrival to the end of the previous move
        self.lost_cancel_count = 0
        self.move_methods = set()
        self.depth_shape = (world.camera.height, world.camera.width)
        self.rejected_takeoff_count = 0  # as while the vehicle is still moving
        self._is_cancelling = False
        self._pending_steps_s = []  # of an old build's simContinueForTime
        self._level_index = 0
        self._loaded_s = 0.0
        self._move = None  # the active move's response callback and end time
        self._lock = threading.RLock()
        self._name = "drone_1" if dialect == "racing" else "Drone1"
        x, y, _ = world.track.start.position_m
        self.spawn = np.zeros(3) if dialect == "racing" else np.array([x, y, 0.0])
        # Listed out of order, and with numbers that sort wrongly as text.
        gates = enumerate(world.track.gates)
        self._gates = dict(reversed([(f"Gate{9 * i + 1}_{30 - i}", gate) for i, gate in gates]))
        super().__init__()

    def step(self, dt_s):
        with self._lock:
            if not self.paused:
                self._advance(dt_s)

    def _advance(self, dt_s):
        self.world.advance(dt_s)
        if self._move and self.world.time_s > self._move[1] + 0.06:
            self._end_move(True)
            self.world.apply_hover()

    def _end_move(self, result):
        if self._move:
            respond = self._move[0]
            self._move = None
            respond(None, result)

    def serve(self, connection):
        unpacker = msgpack.Unpacker()
        send_lock = threading.Lock()
        level_index = self._level_index
        while data := connection.recv(65536):
            if level_index != self._level_index or time.monotonic() < self._loaded_s:
                return
            unpacker.feed(data)
            for _, call_id, method, arguments in unpacker:

                def respond(error, result, call_id=call_id):
                    with send_lock:
                        try:
                            connection.sendall(msgpack.packb([1, call_id, error, result]))
                        except OSError:
                            return

                self._dispatch(method, arguments, respond)

    def _dispatch(self, method, arguments, respond):
        external = (bool,) if self.dialect in ("airsim", "colosseum") else ()
        second = (bool,) if self.dialect in ("cosys", "racing") else ()
        signatures = {
            **dict.fromkeys(["ping", "getServerVersion", "getMinRequiredClientVersion"], ()),
            **dict.fromkeys(["simGetVehiclePose", "simListSceneObjects", "hover"], (str,)),
            **dict.fromkeys(["simGetObjectScale", "simLoadLevel"], (str,)),
            **dict.fromkeys(["enableApiControl", "armDisarm"], (bool, str)),
            "simGetImages": (list, str, *external),
            "simGetCameraInfo": (str, str, *external),
            "simGetObjectPose": (str, *second),
            "simPause": (bool,),
            "simIsPaused": (),
            "simContinueForTime": (float,),
            "takeoff": (float, str),
            "moveByAngleRatesThrottle": (*[float] * 5, str),
            "moveByRollPitchYawThrottle": (*[float] * 5, str),
            "moveByVelocity": (
                *[float] * 4,
                int,
                list if self.dialect == "colosseum" else dict,
                str,
            ),
        }
        if self.multirotor:
            signatures["getMultirotorState"] = (str,)
        if self.dialect == "racing":
            signatures |= dict.fromkeys(["simGetLastGatePassed", "simGetDisqualified"], (str,))
            signatures["simStartRace"] = (int,)
        elif self.dialect != "old":
            signatures["listVehicles"] = ()
        if method not in signatures:
            return respond(f"rpclib: server could not find function '{method}'", None)
        if len(arguments) != len(signatures[method]):
            return respond(f"rpclib: client error C0002: '{method}' has invalid arguments", None)
        for argument, kind in zip(arguments, signatures[method], strict=True):
            if type(argument) is not kind and (kind, type(argument)) != (float, int):
                return respond(f"rpclib: function '{method}' threw std::bad_cast", None)
        with self._lock:
            if method.startswith("moveBy"):
                return self._queue_move(respond, method, arguments)
            if method == "takeoff" and self.rejected_takeoff_count:
                self.rejected_takeoff_count -= 1
                return respond("Cannot perform takeoff because vehicle is already moving", None)
            result = getattr(self, method)(*arguments)
        return respond(None, result)

    def _queue_move(self, respond, method, arguments):
        def begin_move():
            with self._lock:
                self._is_cancelling = False
                self._begin_move(respond, method, arguments)

        if self._is_cancelling:
            self.lost_cancel_count += 1
        elif self._move and self.cancel_delay_s:
            self._is_cancelling = True
            threading.Timer(self.cancel_delay_s, begin_move).start()
        else:
            begin_move()

    def _begin_move(self, respond, method, arguments):
        self._end_move(False)
        if not (self.api and self.armed):
            return respond("rpclib: API control is not enabled", None)
        self.move_methods.add(method)
        self._move = respond, self.world.time_s + getattr(self, method)(*arguments)
        return None

    def moveByAngleRatesThrottle(self, roll, pitch, yaw, throttle, duration_s, _):
        self.world.apply_rates((roll, pitch, yaw), 9.81 * throttle / HOVER)
        return duration_s

    def moveByRollPitchYawThrottle(self, roll, pitch, yaw, throttle, duration_s, _):
        ned_attitude = Rotation.from_euler("ZYX", [yaw, pitch, roll]).as_matrix()
        yaw, pitch, roll = Rotation.from_matrix(FLIP @ ned_attitude @ FLIP).as_euler("ZYX")
        thrust = 9.81 * throttle / HOVER / RACER.vehicle.max_thrust_mps2
        self.world.apply_control(Control.attitude(thrust, roll, pitch, yaw))
        return duration_s

    def moveByVelocity(self, north, east, down, duration_s, _drivetrain, yaw_mode, _):
        is_rate, yaw_degps = yaw_mode if type(yaw_mode) is list else yaw_mode.values()
        assert is_rate
        heading = Rotation.from_euler("z", self.world.rotation.as_euler("ZYX")[0])
        velocity = heading.inv().apply(FLIP @ (north, east, down))
        self.world.apply_control(Control.velocity(*velocity, -math.radians(yaw_degps)))
        return duration_s

    def _encode_struct(self, **fields):
        return list(fields.values()) if self.dialect == "colosseum" else fields

    def _encode_vector(self, values):
        return self._encode_struct(
            **dict(zip(("x_val", "y_val", "z_val"), map(float, values), strict=True))
        )

    def _encode_quaternion(self, rotation):
        w, x, y, z = to_ned_quaternion(rotation)
        return self._encode_struct(w_val=w, x_val=x, y_val=y, z_val=z)

    def _encode_position(self, position_m):
        is_nan = self.nan_poses > 0
        self.nan_poses = self.nan_poses - 1
        return self._encode_vector([math.nan] * 3 if is_nan else FLIP @ position_m)

    def _encode_pose(self, position_m, rotation):
        return self._encode_struct(
            position=self._encode_position(position_m),
            orientation=self._encode_quaternion(rotation),
        )

    def _get_camera_pose(self):
        rotation = self.world.rotation
        position_m = self.world.quad.position_m + rotation.apply([CAMERA_AHEAD_M, 0, 0])
        return position_m, rotation * Rotation.from_euler("y", -self.world.camera.tilt_rad)

    def ping(self):
        return True

    def getServerVersion(self):
        return self.version

    getMinRequiredClientVersion = getServerVersion

    def listVehicles(self):
        return [self._name]

    def enableApiControl(self, on, _):
        self.api = on

    def armDisarm(self, on, _):
        self.armed = on
        return True

    def takeoff(self, *_):
        self.flying = self.armed
        return True

    def hover(self, _):
        self._end_move(False)
        self.world.apply_hover()
        return True

    def simPause(self, on):
        self.paused = on

    def simIsPaused(self):
        if self._pending_steps_s:
            self._advance(self._pending_steps_s.pop())
            return False
        return self.paused

    def simContinueForTime(self, seconds):
        """Old builds respond at once. Here their step then runs while it is being polled."""
        if self.dialect in ("old", "racing"):
            self._pending_steps_s = [seconds / 2] * 2
        else:
            self._advance(seconds)
        self.paused = True

    def simLoadLevel(self, name):
        if self.dialect != "racing":
            if name == self.level or name not in self.levels:
                return False
            self._level_index += 1
            self._loaded_s = time.monotonic() + self.loading_s
        self.level = name
        return True

    def simStartRace(self, tier):
        self.tier = tier

    def simGetLastGatePassed(self, _):
        return (self.world.race.timing.gates_passed - 1) % 65536

    def simGetDisqualified(self, _):
        return self.world.race.reason is not None

    def simListSceneObjects(self, pattern):
        return [
            name for name in [*self._gates, "Ground", self._name] if re.fullmatch(pattern, name)
        ]

    def simGetObjectScale(self, name):
        return self._encode_vector(
            [self._gates[name].size_m / 1.6, 1, self._gates[name].size_m / 1.6]
        )

    def simGetObjectPose(self, name, second=False):
        if name == self._name:
            return self._encode_pose(self.world.quad.position_m, self.world.rotation)
        if name not in self._gates:
            return self._encode_pose([math.nan] * 3, Rotation.identity())
        gate = self._gates[name]
        noise = 0.5 * (second and self.dialect == "racing")
        # The gate's local +y (right) is the flight direction.
        attitude = Rotation.from_euler("z", gate.yaw_rad + math.pi / 2)
        return self._encode_pose(np.add(gate.position_m, noise), attitude)

    def simGetVehiclePose(self, _):
        return self._encode_pose(self.world.quad.position_m - self.spawn, self.world.rotation)

    def getMultirotorState(self, _):
        _, velocity, _, rates = self.world.get_ned_state()
        kinematics = self._encode_struct(
            position=self._encode_position(self.world.quad.position_m - self.spawn),
            orientation=self._encode_quaternion(self.world.rotation),
            linear_velocity=self._encode_vector(velocity),
            angular_velocity=self._encode_vector(rates),
            linear_acceleration=self._encode_vector([0, 0, 0]),
            angular_acceleration=self._encode_vector([0, 0, 0]),
        )
        return self._encode_struct(
            collision=self._encode_struct(has_collided=False),
            kinematics_estimated=kinematics,
            gps_location=self._encode_struct(latitude=0.0, longitude=0.0, altitude=0.0),
            timestamp=_EPOCH_NS + round(self.world.time_s * 1e9),
            landed_state=int(self.flying),
            rc_data=self._encode_struct(timestamp=0),
        )

    def simGetCameraInfo(self, *_):
        camera = self.world.camera
        (position_m, rotation) = self._get_camera_pose()
        pose = self._encode_pose(position_m - self.spawn, rotation)
        x_scale = 2 * camera.fx / camera.width
        y_scale = 2 * camera.fy / camera.height
        matrix = [[0, x_scale, 0, 0], [0, 0, -y_scale, 0], [0, 0, 0, 10], [-1, 0, 0, 0]]
        viewport_fov_deg = 90.0
        projection = self._encode_struct(matrix=matrix)
        return self._encode_struct(pose=pose, fov=viewport_fov_deg, proj_mat=projection)

    def simGetImages(self, requests, *_):
        return [self._render_image(request) for request in requests]

    def _render_image(self, request):
        assert type(request) is (list if self.dialect == "colosseum" else dict)
        assert len(request) == 4 + (self.dialect == "cosys")
        name, image_type, as_float, png = (
            request if type(request) is list else list(request.values())[:4]
        )
        position_m, rotation = self._get_camera_pose()
        image = self.world.render_image(position_m=tuple(position_m))
        height, width, _ = image.shape
        if png:
            image = cv2.imencode(".png", image[..., ::-1])[1]
        elif self.bgr:
            image = cv2.cvtColor(
                image, cv2.COLOR_RGB2BGRA if self.dialect == "old" else cv2.COLOR_RGB2BGR
            )
        depth_m = []
        if (image_type, as_float) == (1, True):  # each pixel holds its row number
            height, width = self.depth_shape
            depth_m = np.repeat(np.arange(height, dtype=float), width).tolist()
        empty = self.empty_images > 0
        self.empty_images = self.empty_images - 1
        return self._encode_struct(
            image_data_uint8=b"\0" if empty else image.tobytes(),
            image_data_float=depth_m,
            camera_position=self._encode_position(position_m - self.spawn),
            camera_name=name,
            camera_orientation=self._encode_quaternion(rotation),
            time_stamp=_EPOCH_NS + round(self.world.time_s * 1e9),
            message="",
            pixels_as_float=False,
            compress=png,
            width=0 if empty else width,
            height=0 if empty else height,
            image_type=0,
        )
