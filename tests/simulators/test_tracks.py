import math
import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from holeshot.protocol import Gate, InputError, Vehicle
from holeshot.simulators.collisions import require_flyable
from holeshot.simulators.tracks import list_track_names, load_track, write_track

NATIVE = """name = "hall"
start = { position = [0, 0, 1.2], yaw_deg = 0 }

[[gates]]
position = [6, 0, 1.5]
yaw_deg = 90
"""
TOGT = """initState: {pos: [0, 0, 1]}
endState: {pos: [9, 9, 1]}
orders: [A, B, A]
A: {type: RectanglePrisma, position: [0, 4, 2], rpy: [0, -90, 70], width: 2.4, height: 2.4,
    marginW: 0.8, marginH: 0.8, length: 0}
B: {type: RectanglePrisma, position: [8, 4, 2], rpy: [0, 90, 0], width: 2, height: 2}
"""
LSY = """[[env.track.gates]]
pos = [0.5, 0.25, 0.7]
rpy = [0.0, 0.0, -0.5]
[[env.track.obstacles]]
pos = [0.0, 1.0, 1.5]
[[env.track.drones]]
pos = [-1.0, 0.5, 0.01]
rpy = [0.0, 0.0, 0.25]
"""
SHAPES = """gates = [
  { position = [6, 0, 3], shape = "Round", size = 2, pitch_deg = 90 },
  { position = [9, 0, 2], size = [1.5, 1], roll_deg = 45 },
  { position = [9, 5, 2], shape = "waypoint" },
]"""
ALIASES = "m0: &m0 {a: 1}\n" + "".join(
    f"m{n + 1}: &m{n + 1} {{<<: [*m{n}, *m{n}]}}\n" for n in range(40)
)


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, name="track.toml"):
        (tmp_path / name).write_bytes(text.encode())
        track = load_track(tmp_path / name)
        require_flyable(track, Vehicle(radius_m=0.06))
        return track

    return load_text


def test_paper_tracks_match_time_windows():
    for name, window_s in ("circle", 1.6), ("eight", 3.25), ("s-shape", 1.16):
        track = load_track(name)
        positions_m = [gate.position_m for gate in track.gates]
        spacing_m = sum(
            map(math.dist, positions_m, positions_m[1:] + positions_m[:1], strict=False)
        ) / len(positions_m)
        assert spacing_m / track.speed_mps == pytest.approx(window_s, rel=0.005)


def test_split_s_is_19_passes_through_7_gates():
    track = load_track("Split-S")
    assert (len(track.gates), len(track.unique_gates), track.laps) == (19, 7, 1)
    assert list_track_names()[-2:] == ["stadium-10", "stadium-11"]


def test_generated_tracks_are_flyable():
    for number in range(30):
        track = load_track(f"generated-{number}")
        require_flyable(track, Vehicle())
        assert 8 <= len(track.gates) <= 12


def test_togt_gate_direction_is_local_minus_z(load_text):
    track = load_text(TOGT, "race.YAML")
    assert [round(math.degrees(gate.yaw_rad)) for gate in track.gates] == [70, 180, 70]
    assert (track.gates[0].size_m, track.gates[0].frame_m) == (1.6, 0.4)
    assert (track.start.yaw_rad, track.end_m) == (math.pi / 2, (9, 9, 1))


def test_togt_accepts_exponents_and_unused_keys(load_text):
    text = TOGT.replace("2.4", "24e-1").replace("[0, 0, 1]", "[0e0, -.0, 1E0], vel: [0, 0, 0]")
    text = text.replace("width: 2,", "width: 2, name: b, midpoints: 0, stationary: true,")
    assert load_text(text, "a.yaml") == load_text(TOGT, "a.yaml")


def test_lsy_import_has_poles_and_micro_quad(load_text):
    track = load_text(LSY)
    assert (track.gates[0].yaw_rad, track.gates[0].size_m) == (-0.5, 0.4)
    assert (track.poles[0].top_m, track.start.yaw_rad, track.quad) == ((0, 1, 1.5), 0.25, "micro")


def test_shape_keys_are_read_and_written(load_text, tmp_path):
    track = load_text(SHAPES)
    assert track.gates == (
        Gate((6, 0, 3), 0, 2, shape="round", pitch_rad=math.pi / 2),
        Gate((9, 0, 2), 0, 1.5, height_m=1, roll_rad=math.pi / 4),
        Gate((9, 5, 2), 0, shape="waypoint"),
    )
    write_track(track, tmp_path / "copy.toml")
    assert load_track(tmp_path / "copy.toml") == track


@pytest.mark.parametrize("rpy", [[0, 0, 30], [180, 0, 0], [90, 0, 0], [20, -60, 110], [0, 90, 0]])
def test_togt_rectangle_keeps_corners_and_direction(load_text, rpy):
    text = TOGT.replace("[0, 90, 0], width: 2,", f"{rpy}, width: 3,")
    gate = load_text(text, "a.yaml").gates[1]
    rotation = Rotation.from_euler("xyz", rpy, degrees=True)
    corners_m = rotation.apply([(x, y, 0) for x in (-1, 1) for y in (-1.5, 1.5)]) + gate.position_m
    distances_m = np.linalg.norm(gate.get_outline_m()[:, None] - corners_m, axis=2)
    assert distances_m.min(axis=0) == pytest.approx(0, abs=1e-9)
    assert gate.geometry.forward == pytest.approx(rotation.apply([0, 0, -1]), abs=1e-9)


def test_togt_balls_and_point_lists_are_waypoints(load_text):
    ball = "B: {type: SingleBall, position: [8, 4, 2], radius: 0.5, margin: 0.2}"
    track = load_text(TOGT[: TOGT.index("B: {")] + ball, "a.yaml")
    assert track.gates[1] == Gate((8, 4, 2), 0, 0.8, shape="waypoint")
    points = (
        "gates: [[6, 0, 2], [6, 4, 2]]\ninitial: {position: [0, 0, 1]}\nend: {position: [9, 9, 1]}"
    )
    track = load_text(points, "a.yaml")
    assert track.gates[1] == Gate((6, 4, 2), math.pi / 2, 0.6, shape="waypoint")
    assert (track.start.position_m, track.end_m, track.laps) == ((0, 0, 1), (9, 9, 1), 1)


def test_lsy_gate_keeps_roll_and_pitch(load_text):
    [gate] = load_text(LSY.replace("0.0, 0.0, -0.5", "0.25, 0.75, -0.5")).gates
    assert (gate.roll_rad, gate.pitch_rad, gate.yaw_rad) == (0.25, 0.75, -0.5)


def test_lsy_gate_order_repeats_and_reverses_gates(load_text):
    text = "[env.track]\ngate_order = [1, -1, 1]\n" + LSY.replace(
        "0.0, 0.0, -0.5", "0.2, 0.3, -0.5"
    )
    first, second, third = load_text(text).gates
    assert first == third
    assert second.world_from_gate == pytest.approx(first.world_from_gate * (-1, -1, 1))
    with pytest.raises(InputError, match="gate_order lists 2"):
        load_text(text.replace("-1,", "2,"))


def test_default_prior_error_follows_gate_spacing(load_text):
    second_gate = "[[env.track.gates]]\npos = [0.5, 1.25, 0.7]\n"
    assert load_text(LSY + second_gate).default_prior_error_m == 0.25
    assert load_track("circle").default_prior_error_m == 1


def test_bom_and_crlf_are_ignored(load_text):
    assert load_text("\ufeff" + NATIVE.replace("\n", "\r\n")) == load_text(NATIVE)


@pytest.mark.parametrize(
    ("text", "name"), [(NATIVE.replace("hall", r"a \"b\" \\ é"), "a.toml"), (TOGT, "b.yaml")]
)
def test_write_track_round_trips(load_text, tmp_path, text, name):
    write_track(track := load_text(text, name), tmp_path / "copy.toml")
    copy = load_track(tmp_path / "copy.toml")
    assert (copy.name, copy.end_m, copy.laps) == (track.name, track.end_m, track.laps)
    assert [g.position_m for g in copy.gates] == [g.position_m for g in track.gates]
    assert [g.yaw_rad for g in copy.gates] == pytest.approx([g.yaw_rad for g in track.gates])


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (NATIVE + "[[gates]]\nsize = 1", "a.toml", "a.toml: gate 2 has no position; write"),
        (NATIVE + "sise = 1", "a.toml", "gate 1: has an unknown key 'sise'; did you mean size?"),
        (NATIVE + "shape = 'hexagon'", "a.toml", "gate 1 has the shape 'hexagon'"),
        (NATIVE + "shape = 'round'\nsize = [1, 2]", "a.toml", "has one size, the diameter"),
        (NATIVE + "size = [1, 2, 3]", "a.toml", "size must be a number or [width, height]"),
        ("[env.track]\nrandomize = true\n" + LSY, "a.toml", "env.track.randomize is true"),
        (NATIVE + "size = 0.1", "a.toml", "gate 1 has an opening of 0.1 m"),
        (NATIVE + "size = nan", "a.toml", "gate 1: a gate's size must be"),
        (NATIVE.replace("1.5", "-1.5"), "a.toml", "gate 1 has its centre at or under the ground"),
        (
            NATIVE + "[[gates]]\nposition = [6.5, 0, 1.5]\nyaw_deg = 90",
            "a.toml",
            "gate 1 is blocked",
        ),
        (NATIVE + "[[gates]]\nposition = [6, 0, 1.5]", "a.toml", "gate 2 stands where gate 1"),
        ("version = 2\n" + NATIVE, "a.toml", "newer than 1; upgrade"),
        ("gates = [", "a.toml", "not valid TOML"),
        ("", "a.toml", "has no gates"),
        ("", "a.yaml", "holds no track"),
        (NATIVE, "a.txt", "must end in .toml"),
        (
            TOGT.replace("B: {type: RectanglePrisma", "B: {type: TrianglePrisma"),
            "a.yaml",
            "B is of type",
        ),
        (TOGT.replace("length: 0", "length: 2"), "a.yaml", "A is a tunnel"),
        (TOGT.replace("[A, B, A]", "[A, C]"), "a.yaml", "orders lists C"),
        (TOGT.replace("marginW", "marginw"), "a.yaml", "'marginw'; did you mean marginW?"),
        (TOGT.replace("endState", "end_state"), "a.yaml", "did you mean endState?"),
        (TOGT + "orders: [B]", "a.yaml", "line 7 gives orders again"),
        (TOGT + "x: " + "[" * 99 + "]" * 99, "a.yaml", "nested more than 32 deep"),
        (TOGT + ALIASES, "a.yaml", "more than 200,000 values"),
        ("x = " + "[" * 100_000, "a.toml", "nested too deeply"),
        ("#" * (2 << 20), "a.toml", "larger than 1 MB"),
        (LSY.replace("obstacles", "obstacle"), "a.toml", "did you mean obstacles?"),
        (LSY.replace("rpy", "ryp"), "a.toml", "did you mean rpy?"),
    ],
    ids=lambda value: value[-24:],
)
def test_invalid_track_error_names_cause(load_text, text, name, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_text(text, name)
