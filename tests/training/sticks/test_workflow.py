import json
import math

import numpy as np
import pytest
from typer.testing import CliRunner

from holeshot.cli import commands
from holeshot.cli.main import build_command_group
from holeshot.policies.inference.onnx_model import load_model
from holeshot.policies.loader import load_policy
from holeshot.policies.sticks.policy import SticksPolicy
from holeshot.protocol import Control, Frame, InputError, Odometry
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.builtin.stadium.layout import create_stadium_track
from holeshot.simulators.builtin.stadium.quad import get_camera_for_width
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import write_track
from holeshot.training.sticks import dagger, experiments
from holeshot.training.sticks.augmentation import PAPER_VIEW_OFFSETS, ViewOffset
from holeshot.training.sticks.dataset import read_dataset
from holeshot.training.sticks.flight_logs import fly_scripted_log, read_flight_log, repeat_log
from holeshot.training.sticks.imitation import VALIDATION_KEY
from holeshot.training.sticks.manual_flight import fly_scripted
from holeshot.training.sticks.pilots import get_heading_rad

RING = create_stadium_track("ring", ((12.0, 0.0), (0.0, 12.0), (-12.0, 0.0), (0.0, -12.0)))
BLANK = Frame(np.zeros((90, 160, 3), np.uint8))


def run_command(*values):
    arguments = [str(word) for word in values] + ["--jobs=1"] * (values[0] != "race")
    return (
        CliRunner().invoke(build_command_group(commands), arguments, catch_exceptions=False).stdout
    )


@pytest.fixture
def ring(tmp_path):
    write_track(RING, tmp_path / "ring.toml")
    return tmp_path / "ring.toml"


@pytest.fixture
def make_dataset(tmp_path, ring):
    def make(*more):
        options = ["--track", ring, "--laps=1", "--width=64", "--every=60", *more]
        run_command("dataset", "sticks", tmp_path / "set", *options)
        return tmp_path / "set"

    return make


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_right_offset_view_is_corrected_left():
    north = Odometry((0, 0, 2), (0, 9, 0), (0, 0, math.sqrt(0.5), math.sqrt(0.5)))
    assert ViewOffset(50, 0).apply_to_pose(north).position_m == pytest.approx((0.5, 0, 2))
    assert math.degrees(get_heading_rad(ViewOffset(0, 30).apply_to_pose(north))) == pytest.approx(
        60
    )
    forward = Control.sticks(pitch=0.5)
    assert np.sign(ViewOffset(50, 0).correct_sticks(forward)).tolist() == [0, -1, 1, 0]
    assert np.sign(ViewOffset(0, 15).correct_sticks(forward)).tolist() == [0, -1, 1, -1]


def test_dataset_has_paper_views_and_resumes_identically(make_dataset):
    directory = make_dataset()
    assert {sample.view for sample in read_dataset(directory).samples} == set(PAPER_VIEW_OFFSETS)
    assert len(PAPER_VIEW_OFFSETS) == 7
    original_files = read_files(directory)
    kept, lost = sorted(directory.glob("*/labels.csv"))
    lost.unlink()
    written_ns = kept.stat().st_mtime_ns
    assert read_files(make_dataset()) == original_files and kept.stat().st_mtime_ns == written_ns
    with pytest.raises(InputError, match="its seed is 0, not 1"):
        make_dataset("--seed=1")
    assert read_files(directory) == original_files


def test_nonempty_directory_is_refused(tmp_path, make_dataset):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "mine.txt").touch()
    with pytest.raises(InputError, match="already in use"):
        make_dataset()


def test_unreadable_samples_are_skipped_and_counted(make_dataset):
    directory = make_dataset()
    before = read_dataset(directory)
    truncated, empty, deleted = (sample.path for sample in before.samples[:3])
    truncated.write_bytes(truncated.read_bytes()[:900])
    empty.write_bytes(b"")
    deleted.unlink()
    with (deleted.parent / "labels.csv").open("a") as labels:
        labels.write(f"\n{before.samples[4].path.name},nan,0,0,0\nshort.jpg,0\n")
    after = read_dataset(directory)
    assert (after.skipped_count, len(after.samples)) == (5, len(before.samples) - 3)


def test_newer_dataset_version_is_refused(make_dataset):
    (make_dataset() / "recipe.json").write_text('{"version": 2}')
    with pytest.raises(InputError, match="upgrade holeshot"):
        make_dataset()


@pytest.mark.parametrize("network", ["paper", "nvidia", "mav"])
def test_trained_model_loads_as_policy(tmp_path, make_dataset, network):
    model = tmp_path / "model.onnx"
    command = ["train", "sticks", make_dataset(), "-o", model, "--network", network]
    assert "skipped 0" in run_command(*command, "--steps=2", "--filters=0.2")
    assert load_policy(str(model))().act(BLANK).kind == "sticks"
    with pytest.raises(InputError, match="--overwrite"):
        run_command(*command)


def test_paper_network_learns_yaw_correction(tmp_path, make_dataset):
    directory = make_dataset("--sideways=0", "--yaw=30")
    model = tmp_path / "model.onnx"
    run_command(
        "train",
        "sticks",
        directory,
        "-o",
        model,
        "--steps=80",
        "--stride=3",
        "--validation",
        directory,
        "--filters=0.3",
    )
    policy = load_policy(str(model))()
    samples = read_dataset(directory).samples
    yaws = [(policy.act(Frame(sample.pixels)).values[3], sample.values[3]) for sample in samples]
    assert np.corrcoef(np.transpose(yaws))[0, 1] > 0.8
    losses = json.loads(load_model(model).metadata[VALIDATION_KEY])
    assert len(losses) == 10 and losses[-1] < losses[0]


def test_repeats_select_other_frames():
    log = fly_scripted_log(RING, "expert", 1, 0)
    first, second = repeat_log(log, 2, 60)
    assert (first.entries[0], second.entries[0]) == (log.entries[0], log.entries[30])


def test_dagger_resumes_to_identical_model(tmp_path, monkeypatch):
    options = ["--rounds=2", "--frames=30", "--steps=2"]
    run_command("train", "sticks", "-o", tmp_path / "whole.onnx", *options)
    collect_rollouts = dagger.collect_rollouts
    rounds = []

    def collect_with_interrupt(student, seed, count):
        rounds.append(seed[1])
        if rounds == [1, 2]:
            raise KeyboardInterrupt
        return collect_rollouts(student, seed, count)

    monkeypatch.setattr(dagger, "collect_rollouts", collect_with_interrupt)
    for _ in range(2):
        run_command("train", "sticks", "-o", tmp_path / "cut.onnx", *options)
    assert rounds == [1, 2, 2]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.onnx", "whole.onnx"]
    assert (tmp_path / "cut.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()
    assert isinstance(load_policy(f"{tmp_path}/cut.onnx")(), SticksPolicy)


def test_recorded_flight_equals_scripted_log(tmp_path, make_dataset):
    simulator = Simulator(RING, Rules(laps=1), camera=get_camera_for_width(64))
    fly_scripted(simulator, "expert", path := tmp_path / "expert.mcap")
    assert read_flight_log(path, [RING]) == fly_scripted_log(RING, "expert", 1, 0)
    with pytest.raises(InputError, match="give its file with --track"):
        read_flight_log(path)
    assert read_dataset(make_dataset(path, "--ground=snow", "--light=0.5")).samples


def test_lockstep_recording_yields_true_poses(tmp_path, ring):
    path = tmp_path / "race.mcap"
    options = ["--policy=sticks", "--laps=1", "--lockstep", "--json", "--record", path]
    result = json.loads(run_command("race", "--track", ring, *options))
    entries = read_flight_log(path, [RING]).entries
    assert len(entries) == result["frames"]
    top_mps = max(math.hypot(*true_state.velocity_mps) for true_state, _ in entries)
    assert top_mps == pytest.approx(result["top_speed_mps"], abs=0.05)


def test_experiments_train_each_network_once_with_equal_budget(tmp_path, ring, monkeypatch):
    for name in "TRAINING_TRACKS", "TEST_TRACKS", "_VALIDATION_TRACKS":
        monkeypatch.setattr(experiments, name, (str(ring),))
    monkeypatch.setattr(experiments, "_REDUCED_SIDEWAYS_CM", ((50,),))
    monkeypatch.setattr(experiments, "_NETWORK_ROWS", experiments._NETWORK_ROWS[::3])
    options = [tmp_path / "tables", "--steps=1", "--width=64", "--every=300", "--filters=0.1"]
    table_3 = run_command(
        "eval", "sticks-paper", "augmentation", *options, "--reduced"
    ).splitlines()
    table_4 = run_command("eval", "sticks-paper", "baselines", *options).splitlines()
    assert "1 steps of 64 images" in table_3[0] and table_3[-1].startswith("| +-50")
    assert float(table_3[-1].split("|")[-2]) > 0  # the validation loss
    rows = {cells[1].strip(): float(cells[2]) for cells in (row.split("|") for row in table_4[4:])}
    assert rows["scripted expert"] == 1 and rows["Nvidia++"] < 0.5
    assert len(list(options[0].glob("*.onnx"))) == 3
    with pytest.raises(InputError, match="its steps is 1, not 2"):
        run_command("eval", "sticks-paper", "baselines", *options, "--steps=2")
