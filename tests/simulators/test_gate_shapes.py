"""Round, rectangular, rolled and dive gates, and waypoints: rules, collisions and rendering."""

import math

import numpy as np
import pytest

from holeshot.protocol import Camera, Gate, InputError, Pose, Vehicle
from holeshot.simulators.builtin.render import Paint, Renderer, Scene
from holeshot.simulators.collisions import require_flyable
from holeshot.simulators.geometry import NO_CROSSING, find_crossing, get_gate_distance_m
from holeshot.simulators.tracks import Track, load_track

CENTRE_M = (5.0, 0.0, 3.0)
ROUND = Gate(CENTRE_M, 0.0, 2.0, 0.2, "round")
RECTANGLE = Gate(CENTRE_M, 0.0, 2.0, 0.2, height_m=1.0)
ROLLED = Gate(CENTRE_M, 0.0, 2.0, 0.2, height_m=1.0, roll_rad=math.radians(45))
DIVE = Gate(CENTRE_M, 0.0, 2.0, 0.2, pitch_rad=math.pi / 2)
WAYPOINT = Gate(CENTRE_M, 0.0, 2.0, shape="waypoint")


@pytest.mark.parametrize(
    ("gate", "before_m", "after_m", "expected"),
    [
        (ROUND, (4, 0.7, 3.7), (8, 0.7, 3.7), 0.25),
        (ROUND, (4, 0.8, 3.8), (8, 0.8, 3.8), NO_CROSSING),
        (RECTANGLE, (4, 0.9, 3.4), (6, 0.9, 3.4), 0.5),
        (RECTANGLE, (4, 0.4, 3.9), (6, 0.4, 3.9), NO_CROSSING),
        (ROLLED, (4, 0.6, 3.6), (6, 0.6, 3.6), 0.5),  # positive roll raises the left side
        (ROLLED, (4, -0.6, 3.6), (6, -0.6, 3.6), NO_CROSSING),
        (DIVE, (5.9, 0.9, 4), (5.9, 0.9, 2), 0.5),
        (DIVE, (5, 0, 2), (5, 0, 4), NO_CROSSING),
        (WAYPOINT, (5, 4, 3), (5, -4, 3), 0.375),  # from any direction, even within one step
        (WAYPOINT, (9, 1.1, 3), (0, 1.1, 3), NO_CROSSING),
        (WAYPOINT, (0, 0, 3), (3.9, 0, 3), NO_CROSSING),
    ],
)
def test_find_crossing(gate, before_m, after_m, expected):
    assert find_crossing(gate.geometry, before_m, after_m) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("gate", "position_m", "expected_m"),
    [
        (ROUND, (5, 0.6, 3), 0.4),
        (ROUND, (5, 1.2, 4.6), 0.8),
        (RECTANGLE, (5, 0, 3), 0.5),
        (DIVE, (6.1, 0, 4), 0.97),
        (WAYPOINT, (5, 1, 3), math.inf),
    ],
)
def test_gate_distance(gate, position_m, expected_m):
    assert get_gate_distance_m(gate.geometry, position_m) == pytest.approx(expected_m)


@pytest.mark.parametrize("gate", [ROUND, RECTANGLE, ROLLED, DIVE])
def test_rendered_frame_surrounds_outline(gate):
    camera = Camera.from_fov(320, 240, 60, tilt_rad=-0.6)
    position_m = np.array([1.0, 0.5, 6.0])
    scene = Scene(horizon=(0, 0, 0), zenith=(0, 0, 0))
    scene.gate(gate, Paint(glows=True))
    image = Renderer(camera).render(scene, position_m, np.eye(3))
    for margin_m, expected in (-0.12, 0), (0.1, 255), (0.32, 0):
        points_m = (gate.get_outline_m(margin_m) - position_m) @ camera.body_from_camera
        x, y = np.rint(camera.project(points_m)).astype(int).T
        assert image[y, x, 0] == pytest.approx(expected, abs=70), margin_m


def test_waypoint_is_invisible_and_has_exact_prior():
    scene = Scene()
    scene.gate(WAYPOINT)
    assert len(scene) == 0
    course = Track("t", (WAYPOINT,), Pose((0, 0, 3))).create_course(1, 0, 1.0, None)
    assert course.gates == (WAYPOINT,)


def test_mixed_tracks_are_flyable_and_have_every_shape():
    for number in range(20):
        track = load_track(f"mixed-{number}")
        require_flyable(track, Vehicle())
        assert {gate.shape for gate in track.gates} == {"square", "round", "waypoint"}
        for attribute in "pitch_rad", "roll_rad", "height_m":
            assert any(getattr(gate, attribute) for gate in track.gates)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Gate((5.7, 0.5, 3), math.pi / 2, 2.0), "gates 1 and 2 intersect"),
        (Gate((5, 1.7, 3), 0.0, 2.0), "gates 1 and 2 intersect"),
        (Gate((5.3, 0.6, 3.3), 1.0, 1.5, shape="round"), "gates 1 and 2 intersect"),
        (Gate((9, 0, 0.3), 0.0, 2.0), "gate 2 has 0.70 m of its opening under the ground"),
        (Gate((9, 0, 0.3), 0.0, pitch_rad=math.pi / 2), "gate 2 leaves no room"),
        (Gate((9, 0, 3), 0.0, 2.0, height_m=0.25), "gate 2 has an opening of 0.25 m"),
        (Gate(CENTRE_M, 0.0, 2.0, shape="round"), "gate 2 stands where gate 1"),
        (Gate((5, 2.15, 3), 0.0, 2.0), None),  # side by side, sharing a post
        (Gate((6.1, 0, 4.1), 0.0, 2.0, pitch_rad=math.pi / 2), None),  # two faces of a cube
        (Gate((5, 1.1, 3), 0.0, 1.0, shape="waypoint"), None),  # a flag on the post
    ],
)
def test_require_flyable_checks_placement(other, message):
    track = Track("t", (Gate(CENTRE_M, 0.0, 2.0), other), Pose((0, 0, 3)))
    if message is None:
        require_flyable(track, Vehicle())
    else:
        with pytest.raises(InputError, match=message):
            require_flyable(track, Vehicle())
