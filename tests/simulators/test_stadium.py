import math

import numpy as np
import pytest

from holeshot.protocol import Control, InputError, Reply
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.builtin.stadium.environment import Stadium, StadiumAppearance
from holeshot.simulators.builtin.stadium.layout import (
    create_stadium_track,
    get_centerline,
    get_cone_positions_m,
)
from holeshot.simulators.builtin.stadium.quad import get_camera_for_width
from holeshot.simulators.builtin.stadium.random_paths import generate_track
from holeshot.simulators.geometry import get_gate_distance_m
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import load_track

OVAL = ((-40, -20), (40, -20), (50, 0), (40, 20), (-40, 20), (-50, 0))


def create_circle(radius_m, count=24):
    angles_rad = np.arange(count) * math.tau / count
    return tuple(zip(radius_m * np.cos(angles_rad), radius_m * np.sin(angles_rad), strict=True))


def get_signed_area(path):
    x, y = np.transpose(path)
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def test_circle_has_expected_length_gates_and_cones():
    track = create_stadium_track("circle", create_circle(30))
    line = get_centerline(track.path)
    assert line.length_m == pytest.approx(math.tau * 30, rel=0.003)
    assert line.curvatures == pytest.approx(1 / 30, rel=0.02)
    for number, gate in enumerate(track.gates, 1):
        angle_rad = number * math.tau / len(track.gates)
        assert gate.position_m[:2] == pytest.approx(
            (30 * math.cos(angle_rad), 30 * math.sin(angle_rad)), abs=0.3
        )
        assert math.cos(gate.yaw_rad - angle_rad - math.pi / 2) > 0.999
    inner = get_cone_positions_m(line, 2.5)
    assert np.hypot(*inner.T) == pytest.approx(27.5, abs=0.1)
    assert np.hypot(*np.diff(inner, axis=0).T) == pytest.approx(3, abs=0.26)


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    "path",
    [
        OVAL,
        (*OVAL, OVAL[0]),
        (OVAL[0], *OVAL),
        ((-60, -40), (60, -40), (60, 40), (-60, 40)),
        ((-60, -40), (60, -40), (0, 40)),
        ((-50, -30), (50, 30), (50, -30), (-50, 30)),
        tuple(
            map(tuple, create_circle(35, 600) + np.random.default_rng(0).normal(0, 0.15, (600, 2)))
        ),
    ],
    ids=["oval", "closed", "doubled", "whole field", "triangle", "crossing", "shaky hand"],
)
def test_sketched_paths_give_clear_lane(path, backwards):
    path = path[::-1] if backwards else path
    track = create_stadium_track("drawn", path)
    line = get_centerline(path)
    assert max(math.dist(p, line.points_m[line.find_nearest_index(*p)]) for p in path) < 1
    assert (np.abs(line.points_m) <= (75.01, 55.01)).all()
    for gate in track.gates:
        gaps = [
            get_gate_distance_m(gate.geometry, (x, y, gate.position_m[2]))
            for x, y in line.points_m[::2]
        ]
        assert min(gaps) > 1.3


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (((0, 0), (30, 0)), r"too short.*point 2 \[30, 0\]"),
        (create_circle(5, 4), "too short.*point 4"),
        ((*OVAL[:2], (90, 0), *OVAL[3:]), r"point 3 \[90, 0\] is outside the field"),
        ((*OVAL[:2], (math.nan, 0)), "point 3 .* is outside the field"),
        ((*OVAL[:4], (2, 20), (0, -10), (-2, 20), *OVAL[4:]), r"too tightly at point 6 \[0, -10\]"),
        (((-40, 0), (0, 0), (40, 0)), "too tightly at point [13]"),
        (create_circle(30) * 2, "runs along itself"),
        (create_circle(50) * 12, "too long"),
    ],
)
def test_invalid_path_error_names_point(path, message):
    with pytest.raises(InputError, match=message):
        create_stadium_track("bad", path)


def test_generated_tracks_are_seeded_and_alternate_direction():
    tracks = [generate_track(seed) for seed in range(8)]
    assert [get_signed_area(track.path) < 0 for track in tracks] == [False, True] * 4
    assert generate_track(3) == tracks[3] != tracks[5]


def test_test_tracks_have_more_curvature_than_training_tracks():
    lines = [get_centerline(load_track(f"stadium-{number}").path) for number in range(1, 12)]
    turning = [np.abs(line.curvatures).mean() for line in lines]
    tightest = [np.abs(line.curvatures).max() for line in lines]
    assert min(turning[7:]) > np.mean(turning[:7])
    assert max(tightest[7:]) >= max(tightest[:7])


def test_quad_holds_height_above_100_kmph():
    simulator = Simulator(load_track("stadium-1"), Rules(), camera=get_camera_for_width(64))
    simulator.apply(Reply(0, Control.sticks(pitch=1), "ok"))
    simulator.advance(4.0)
    assert simulator.race.top_speed_mps > 100 / 3.6
    assert simulator.quad.position_m[2] == pytest.approx(2.4, abs=0.3)


def test_ground_and_cone_colours_are_rendered():
    track = load_track("stadium-1")
    true_state = Simulator(track, camera=get_camera_for_width(64)).quad.get_true_state()
    images = {
        ground: Stadium(track, None, 0, 1.0, StadiumAppearance(ground))
        .draw(true_state)
        .astype(int)[120:]
        for ground in ("grass", "snow", "dirt")
    }
    grass, snow, dirt = (np.median(image, axis=(0, 1)) for image in images.values())
    assert (grass.argmax(), dirt.argmax()) == (1, 0)
    assert snow.min() > max(grass.max(), dirt.max())
    redness = images["snow"][..., 0] - images["snow"][..., 2]
    assert np.nonzero(redness > 110)[1].mean() < 160 < np.nonzero(redness < -110)[1].mean()
