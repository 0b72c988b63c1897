"""Check each fake against the official client of the system that it imitates."""

import contextlib
import math

import numpy as np
import pytest
from pymavlink import mavutil

from tests.support.fakes.airsim import HOVER, FakeAirSim
from tests.support.fakes.autopilot import FakeMavlinkAutopilot
from tests.support.fakes.fake_ports import FakeUdpPort
from tests.support.fakes.unrealcv import FakeUnrealCv
from tests.support.fakes.world import SPRINT, FakeWorld, is_test_pattern, run_in_thread


def test_cosys_airsim_client_controls_fake():
    airsim = pytest.importorskip("cosysairsim")
    with FakeAirSim(world := FakeWorld(SPRINT), "cosys") as fake:
        client = airsim.MultirotorClient("127.0.0.1", fake.port)
        assert client.ping() and client.getServerVersion() == client.getClientVersion()
        client.enableApiControl(True)
        client.armDisarm(True)
        client.moveByAngleRatesThrottleAsync(0.5, 0.3, 0.8, HOVER, 1.0)  # forward, left, up
        client.simContinueForTime(0.3)
        state = client.getMultirotorState().kinematics_estimated
        (image,) = client.simGetImages(
            [airsim.ImageRequest("0", airsim.ImageType.Scene, False, False)]
        )
        gate = client.simGetObjectPose(min(client.simListSceneObjects("Gate1_.*")))
        x_scale = client.simGetCameraInfo("0").proj_mat.matrix[0][1]
        client.client.close()
    assert world.quad.get_true_state().rates_radps == pytest.approx([0.5, 0.3, 0.8], abs=0.05)
    assert state.angular_velocity.to_numpy_array() == pytest.approx([0.5, -0.3, -0.8], abs=0.05)
    yaw, pitch, roll = world.rotation.as_euler("ZYX")
    reported = airsim.quaternion_to_euler_angles(state.orientation)
    assert reported == pytest.approx((roll, -pitch, -yaw), abs=1e-3)
    assert state.position.z_val == pytest.approx(-1.5, abs=0.1)
    assert x_scale == pytest.approx(1 / math.tan(math.radians(50)))
    assert gate.position.to_numpy_array() == pytest.approx([7, -3.5, -1.8])
    pixels = np.frombuffer(image.image_data_uint8, np.uint8).reshape(image.height, image.width, 3)
    assert is_test_pattern(pixels)


@pytest.mark.filterwarnings("ignore:The connected UnrealCV server")
def test_unrealcv_client_moves_fake_camera():
    unrealcv = pytest.importorskip("unrealcv")
    with FakeUnrealCv(FakeWorld()) as fake:
        client = unrealcv.Client(("127.0.0.1", fake.port))
        assert client.connect(30)
        assert client.request("vset /camera/0/location 100 200 300") == "ok"
        assert client.request("vset /camera/0/rotation 30 90 0") == "ok"
        assert client.request("vset /camera/0/fov 1e-05").startswith("error")
        bmp = client.request("vget /camera/0/lit bmp")
        client.disconnect()
    assert fake.position_m == pytest.approx([1, -2, 3])
    assert fake.rotation.apply([1, 0, 0]) == pytest.approx([0, -math.sqrt(0.75), 0.5])
    # Its decoder uses the header's pixel offset, which is one pixel short; it returns BGR.
    assert is_test_pattern(unrealcv.api.MsgDecoder().decode_bmp(bmp)[..., ::-1])


@pytest.mark.parametrize(
    ("firmware", "modes"), [("px4", ("POSCTL", "OFFBOARD")), ("ardupilot", ("LOITER", "GUIDED"))]
)
def test_pymavlink_decodes_fake_autopilot_modes(firmware, modes):
    with (
        contextlib.closing(mavutil.mavlink_connection("udpin:127.0.0.1:0")) as station,
        contextlib.closing(FakeUdpPort(station.port.getsockname()[1])) as port,
    ):
        fake = FakeMavlinkAutopilot(FakeWorld(), port, firmware)
        for mode, switch in zip(modes, (False, True), strict=True):
            fake.hand_over(switch)
            fake.step(0)
            assert station.wait_heartbeat(timeout=30) and station.flightmode == mode
        fake.armed = True
        with run_in_thread(fake, speed_factor=0):
            station.motors_armed_wait()
            station.param_fetch_one(name := next(iter(fake.settings)))
            value = station.recv_match(type="PARAM_VALUE", blocking=True, timeout=30)
    assert (value.param_id, value.param_value) == (name, pytest.approx(0.31))
