"""The radio is one of SDL's virtual joysticks, so everything above the driver is real."""

import ctypes
import json
from pathlib import Path

import pygame
import pytest

from holeshot.bridge.recording.reader import Recording
from holeshot.connectors.transmitter.calibration import calibrate, read_calibration
from holeshot.connectors.transmitter.devices import Keyboard, open_device
from holeshot.connectors.transmitter.window import Window
from holeshot.protocol import InputError
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.builtin.stadium.quad import get_camera_for_width
from holeshot.simulators.tracks import load_track
from holeshot.training.sticks.manual_flight import fly_in_window

# Roll, pitch (reversed, short travel), throttle, a switch, and yaw (off centre).
REST = [0.0, 0.0, 0.0, -1.0, 0.1]
MOVES = [(2, 1), (2, -1), (0, 1), (0, -1), (1, -0.6), (1, 0.6), (4, 0.9), (4, -0.5)]


class VirtualRadio:
    def __init__(self):
        libraries = Path(pygame.__file__).parents[1].glob("pygame_ce.libs/libSDL2-2*")
        self._sdl = ctypes.CDLL(str(next(libraries)))
        self._sdl.SDL_JoystickOpen.restype = ctypes.c_void_p

    def plug(self):
        self._index = self._sdl.SDL_JoystickAttachVirtual(0, len(REST), 0, 0)
        self._handle = ctypes.c_void_p(self._sdl.SDL_JoystickOpen(self._index))
        self.set_axis()

    def unplug(self):
        self._sdl.SDL_JoystickDetachVirtual(self._index)

    def set_axis(self, axis=None, value=0.0):
        for index, rest in enumerate(REST):
            reading = int(32767 * (value if index == axis else rest))
            self._sdl.SDL_JoystickSetVirtualAxis(self._handle, index, ctypes.c_int16(reading))


def post_key(key, kind=pygame.KEYDOWN):
    pygame.event.post(pygame.event.Event(kind, key=key))


def perform_calibration(radio):
    for move in [(), *MOVES]:
        radio.set_axis(*move)
        post_key(pygame.K_SPACE)
        yield


@pytest.fixture
def run_user_script(monkeypatch):
    """Return a function that advances a generator before each frame and collects the messages."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    messages = []
    show = Window.show

    def install_script(script):
        def show_after_step(window, image, message):
            messages.append(message)
            next(script, None)
            show(window, image, message)

        monkeypatch.setattr(Window, "show", show_after_step)
        return messages

    return install_script


def test_calibration_detects_axes_and_is_stored(run_user_script, tmp_path):
    with Window(1000) as window:
        radio = VirtualRadio()
        radio.plug()
        run_user_script(perform_calibration(radio))
        open_device(window, "virtual", tmp_path)
        device = open_device(window, "virtual", tmp_path)  # reuses the stored calibration
        assert "centre the sticks" in device.read(0.01)
        for move, sticks in [
            ((), (0, 0, 0, 0)),
            ((2, 1), (1, 0, 0, 0)),
            ((0, -0.5), (0, -0.485, 0, 0)),
            ((1, -0.6), (0, 0, 1, 0)),
            ((4, -0.9), (0, 0, 0, -1)),
        ]:
            radio.set_axis(*move)
            window.show(None, "")
            assert device.read(0.01).values == pytest.approx(sticks, abs=0.002)


def test_unplugged_radio_gives_failsafe_until_centred(run_user_script, tmp_path):
    simulator = Simulator(load_track("stadium-1"), camera=get_camera_for_width(64), fps=30)
    speeds = []

    def script(radio):
        yield from perform_calibration(radio)
        for action, frames in [
            (radio.set_axis, 2),
            (lambda: radio.set_axis(1, -0.6), 20),
            (radio.unplug, 45),
            (lambda: (radio.plug(), radio.set_axis(2, -1)), 5),
            (radio.set_axis, 3),
        ]:
            action()
            yield from range(frames)
            speeds.append(simulator.quad.get_true_state().velocity_mps[0])
        post_key(pygame.K_ESCAPE)

    with Window():
        radio = VirtualRadio()
        radio.plug()
        messages = run_user_script(script(radio))
        fly_in_window(simulator, "virtual", tmp_path, False, tmp_path / "me.mcap")
    assert speeds[1] > 6 and abs(speeds[2]) < 0.5
    assert simulator.quad.position_m[2] == pytest.approx(2.4, abs=0.3)
    assert any("FAILSAFE" in message and "unplugged" in message for message in messages)
    with Recording(tmp_path / "me.mcap") as recording:
        statuses = [step.reply.status for step in recording.steps()]
        assert not recording.problems
    assert statuses.count("failsafe") == 50 and statuses[0] == statuses[-1] == "ok"


def test_keyboard_sticks_are_rate_limited(run_user_script):
    with Window(1000) as window:
        keyboard = Keyboard(window)
        for key in pygame.K_UP, pygame.K_a:
            post_key(key)
        window.show(None, "")
        assert keyboard.read(0.05).values == pytest.approx((0, 0, 0.2, -0.2))
        assert keyboard.read(1).values == (0, 0, 0.5, -0.5)
        post_key(pygame.K_LSHIFT)
        post_key(pygame.K_a, pygame.KEYUP)
        window.show(None, "")
        assert keyboard.read(1).values == (0, 0, 1, 0)


def test_unknown_device_error_lists_choices(run_user_script, tmp_path):
    with Window() as window, pytest.raises(InputError, match=r"choose from.*keyboard"):
        open_device(window, "no such radio", tmp_path)


def test_calibration_repeats_prompt_for_unmoved_stick():
    moves = iter([(None, 0), (2, 0.1), (2, 0), *MOVES])
    prompts = []

    def prompt(message):
        prompts.append(message)
        axis, value = next(moves)
        return [value if index == axis else rest for index, rest in enumerate(REST)]

    assert [axis.index for axis in calibrate(prompt).axes] == [2, 0, 1, 4]
    assert prompts[3] == "No free axis went both ways. Hold throttle fully up"


@pytest.mark.parametrize(
    ("text", "message"), [("{", "--calibrate"), (json.dumps({"version": 2}), "upgrade holeshot")]
)
def test_invalid_calibration_error_names_remedy(tmp_path, text, message):
    (path := tmp_path / "radio.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_calibration(path)
