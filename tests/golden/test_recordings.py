"""Recordings of format 1 open whole, and new recordings keep their topics, schemas and keys."""

import csv
import json

import pytest
from mcap.reader import make_reader

from holeshot.bridge.recording.reader import Recording
from tests.golden.harness import FILES, POLICY_OPTIONS, list_keys, run_command, run_json_command

RECORDING = FILES / "swap-and-shadow.mcap"


def read_channels(path):
    """Return {topic: (schema name, encoding, declared JSON keys)} and the metadata records."""
    with path.open("rb") as file:
        reader = make_reader(file)
        summary = reader.get_summary()
        metadata = {record.name: record.metadata for record in reader.iter_metadata()}
    channels = {}
    for channel in summary.channels.values():
        schema = summary.schemas[channel.schema_id]
        keys = list_keys(json.loads(schema.data)) if schema.encoding == "jsonschema" else set()
        channels[channel.topic] = (schema.name, channel.message_encoding, keys)
    return channels, metadata


def test_recording_opens_whole():
    with Recording(RECORDING) as recording:
        steps = list(recording.steps())
        frames = [recording.frame(step) for step in steps]
        assert recording.problems == []
    expected_policies = ["forward"] * 15 + ["counter"] * 5 + ["raisesonwhite"] * 4
    assert [step.reply.policy for step in steps] == expected_policies
    assert [step.reply.status for step in steps] == ["ok"] * 23 + ["late"]
    assert all(step.turn is not None for step in steps)
    assert steps[14].plan is not None
    assert steps[0].header.odometry.position_m == pytest.approx((0, 0, 1.5), abs=0.03)
    assert len(steps[1].header.imu) == 4
    assert [frame.image.shape for frame in frames] == [(6, 8, 3)] * 24
    assert frames[-1].image.min() == 255


def test_replay_follows_swap_and_promoted_shadow():
    """`counter` repeats its outputs only if it also gets the frames that it saw as a shadow."""
    plugins = [POLICY_OPTIONS[name] for name in ("forward", "counter", "raisesonwhite")]
    [summary] = run_json_command("replay", RECORDING, *plugins)
    assert (summary["differing"], summary["lost"], summary["warnings"]) == (0, 0, [])
    assert summary["frames"] >= 23


def test_csv_export_keeps_columns_and_values(tmp_path):
    run_command("export", RECORDING, tmp_path / "flight.csv")
    tables = []
    for path in tmp_path / "flight.csv", FILES / "swap-and-shadow.csv":
        with path.open(newline="", encoding="utf-8") as file:
            tables.append(list(csv.DictReader(file)))
    for actual, expected in zip(*tables, strict=True):
        assert {column: actual[column] for column in expected} == expected


def test_new_recording_keeps_topics_schemas_and_keys(tmp_path):
    path = tmp_path / "new.mcap"
    options = ["--track", FILES / "gates.toml", POLICY_OPTIONS["falls"], "--lockstep"]
    run_command("race", *options, "--record", path, exit_codes=[1])
    channels, metadata = read_channels(path)
    expected_channels, expected_metadata = read_channels(RECORDING)
    for topic, (schema_name, encoding, keys) in expected_channels.items():
        assert channels[topic][:2] == (schema_name, encoding)
        assert keys <= channels[topic][2], topic
    assert metadata["holeshot"].keys() >= expected_metadata["holeshot"].keys()


@pytest.mark.parametrize("name", ["pilot.mcap", "stadium-race-lossy.mcap"])
def test_dataset_sticks_renders_recording(tmp_path, name):
    options = ["--track", FILES / "path.toml", "--width=64", "--every=10", "--jobs=1"]
    run_command("dataset", "sticks", tmp_path, FILES / name, *options, "--sideways=0", "--yaw=0")
    assert len(list(tmp_path.rglob("*.jpg"))) == 3
