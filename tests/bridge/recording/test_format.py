"""The stored format: the golden file, third-party readers and corrupt files."""

import json
import math
import random

import jsonschema
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, unknown_fields
from mcap.reader import NonSeekingReader, make_reader
from mcap.writer import Writer
from scipy.spatial.transform import Rotation

from holeshot.bridge.recording import foxglove, records
from holeshot.bridge.recording.reader import Recording
from holeshot.bridge.recording.records import FrameRecord, RaceResultRecord, SwapRecord
from holeshot.protocol import Camera, InputError, Odometry
from holeshot.protocol.headers import FrameHeader
from tests.bridge.recording.flights import ECHO_OPTION, FORMAT_1_RECORDING, run_replay


def read_all_frames(path):
    with Recording(path) as recording:
        frames = {s.header.id: f.image for s in recording.steps() if (f := recording.frame(s))}
        return frames, recording.problems


def test_format_1_recording_opens_completely():
    with Recording(FORMAT_1_RECORDING) as recording:
        steps = list(recording.steps())
        assert recording.hello.name == "circle" and len(recording.hello.course.gates) == 6
        assert [step.reply.policy for step in steps] == ["hover"] * 20 + ["echo"] * 20
        assert [step.time_s for step in steps] == pytest.approx(np.arange(40) / 60, abs=1e-4)
        assert steps[0].header.odometry.position_m == pytest.approx((3.5, -3.5, 1.5), abs=0.05)
        assert len(steps[1].header.imu) == 4
        assert [swap for _, swap in recording.read_records(SwapRecord)] == [SwapRecord("echo")]
        assert recording.get_last_record(RaceResultRecord).gates_total == 12
        assert recording.frame(steps[39]).image.shape == (6, 8, 3)
        assert recording.end_record.saved == 40 and recording.problems == []
    summary = run_replay(FORMAT_1_RECORDING, ECHO_OPTION)
    assert (summary["frames"], summary["differing"], summary["warnings"]) == (40, 0, [])


def test_get_step_at_matches_sequential_read():
    with Recording(FORMAT_1_RECORDING) as recording:
        steps = list(recording.steps())
        for step in steps:
            assert (
                recording.get_step_at(step.time_s)
                == recording.get_step_at(step.time_s + 0.01)
                == step
            )
        assert recording.get_step_at(-1) == steps[0] and recording.get_step_at(1e9) == steps[-1]


def load_stored_type(schema):
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(schema.data).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(schema.name))


def is_valid_for_foxglove(schema):
    """Foxglove requires one type per field, properties in objects, and flat arrays."""
    if schema["type"] == "object":
        return all(map(is_valid_for_foxglove, schema["properties"].values()))
    if schema["type"] == "array":
        return schema["items"]["type"] != "array" and is_valid_for_foxglove(schema["items"])
    return schema["type"] in ("boolean", "string", "number", "integer")


def check_with_official_readers(path):
    """Validate `path` and return its decoded messages by topic."""
    found = {}
    types = {}
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        for schema, channel, message in reader.iter_messages():
            if channel.message_encoding == "json":
                value = json.loads(message.data, parse_constant=pytest.fail)
                json_schema = json.loads(schema.data)
                assert is_valid_for_foxglove(json_schema)
                if b"null" not in message.data:
                    jsonschema.Draft7Validator(json_schema).validate(value)
            else:
                published = foxglove.TYPES[channel.topic]
                assert published.__module__.startswith("foxglove")
                assert schema.name == published.DESCRIPTOR.full_name
                kind = types[schema.name] = types.get(schema.name) or load_stored_type(schema)
                value = published.FromString(kind.FromString(message.data).SerializeToString())
                assert not len(unknown_fields.UnknownFieldSet(value))
            found.setdefault(channel.topic, []).append(value)
        count = reader.get_summary().statistics.message_count
        file.seek(0)
        streamed = NonSeekingReader(file, validate_crcs=True).iter_messages()
        assert sum(1 for _ in streamed) == count == sum(map(len, found.values()))
    return found


def test_format_1_recording_validates_with_official_readers():
    found = check_with_official_readers(FORMAT_1_RECORDING)
    image = found["/camera/image"][7]
    pose = found["/pose"][7].pose.position
    assert (image.width, image.height, image.step, image.encoding) == (8, 6, 24, "rgb8")
    assert image.data == read_all_frames(FORMAT_1_RECORDING)[0][8].tobytes()
    assert [pose.x, pose.y, pose.z] == found["/flight/frame"][7]["header"]["odometry"]["position_m"]
    assert found["/camera/calibration"][0].distortion_model == "kannala_brandt"
    assert len(found["/map"][0].entities[0].lines) == 7


@pytest.mark.parametrize("tilt_rad", [0, 0.35, -1])
def test_foxglove_transform_matches_camera_mount(tilt_rad):
    camera = Camera.from_fov(16, 12, 90, tilt_rad=tilt_rad)
    pose = foxglove.build_pose(0, Odometry((0, 0, 0), (0, 0, 0), (0, 0, 0, 1)))
    turn = foxglove.build_transforms(pose, camera).transforms[1].rotation
    matrix = Rotation.from_quat([turn.x, turn.y, turn.z, turn.w]).as_matrix()
    assert matrix == pytest.approx(camera.body_from_camera)


def test_floats_round_trip_in_strict_json():
    odometry = Odometry((math.nan, math.inf, -math.inf), (0.1 + 0.2, -0.0, 5e-324), (0.0,) * 4)
    sent = FrameRecord(FrameHeader(1, 2, 2, odometry=odometry))
    json.loads(records.encode_json(sent), parse_constant=pytest.fail)
    assert repr(records.decode_record("/flight/frame", records.encode_json(sent))) == repr(sent)
    swap = SwapRecord('NaN "Infinity" null')
    assert records.decode_record("/flight/swap", records.encode_json(swap)) == swap


def test_truncated_file_yields_earlier_frames_and_warns(tmp_path):
    data = FORMAT_1_RECORDING.read_bytes()
    (expected_frames, _) = read_all_frames(FORMAT_1_RECORDING)
    counts = []
    for size in range(2000, len(data), 397):
        (tmp_path / "cut.mcap").write_bytes(data[:size])
        frames, problems = read_all_frames(tmp_path / "cut.mcap")
        assert list(frames) == list(expected_frames)[: len(frames)]
        assert len(frames) == 40 or "cut off" in problems[0]
        assert len(problems) <= 1
        counts.append(len(frames))
    assert counts == sorted(counts) and len(set(counts)) >= 4 and counts[-1] == 40


def test_corruption_loses_only_affected_chunks(tmp_path):
    data = FORMAT_1_RECORDING.read_bytes()
    (expected_frames, _) = read_all_frames(FORMAT_1_RECORDING)
    random_source = random.Random(1)
    detected_count = 0
    for _ in range(200):
        size = random_source.choice([1, 8, 100])
        offset = random_source.randrange(2000, len(data) - size)
        (tmp_path / "bad.mcap").write_bytes(
            data[:offset] + random_source.randbytes(size) + data[offset + size :]
        )
        frames, problems = read_all_frames(tmp_path / "bad.mcap")
        assert all((image == expected_frames[number]).all() for number, image in frames.items())
        assert len(frames) >= 8, offset
        assert len(frames) == 40 or problems, offset
        detected_count += bool(problems)
    assert detected_count > 80


def test_file_rewritten_by_mcap_library_replays(tmp_path):
    with FORMAT_1_RECORDING.open("rb") as old, (tmp_path / "new.mcap").open("wb") as new:
        reader = make_reader(old)
        writer = Writer(new)
        channels = {}
        writer.start()
        for schema, channel, message in reader.iter_messages():
            if channel.id not in channels:
                kind = writer.register_schema(schema.name, schema.encoding, schema.data)
                channels[channel.id] = writer.register_channel(
                    channel.topic, channel.message_encoding, kind
                )
            writer.add_message(channels[channel.id], message.log_time, message.data, 0)
        writer.finish()
    summary = run_replay(tmp_path / "new.mcap", ECHO_OPTION)
    assert (summary["frames"], summary["differing"]) == (40, 0)


def test_unreadable_file_error_names_cause(tmp_path):
    with (tmp_path / "other.mcap").open("wb") as file:
        (writer := Writer(file)).start()
        writer.finish()
    version_key = b"\x07\x00\x00\x00version\x01\x00\x00\x00"
    for data, cause in (
        (
            FORMAT_1_RECORDING.read_bytes().replace(version_key + b"1", version_key + b"2"),
            "format 2, newer than 1",
        ),
        ((tmp_path / "other.mcap").read_bytes(), "not a holeshot recording"),
        (FORMAT_1_RECORDING.read_bytes()[:100], "lost its start record"),
        (b"", "cut off at its start"),
        (b"name = 'hall'", "not MCAP"),
    ):
        (tmp_path / "file.mcap").write_bytes(data)
        with pytest.raises(InputError, match=cause):
            Recording(tmp_path / "file.mcap")
    with pytest.raises(InputError, match="there is no recording"):
        Recording(tmp_path)


@pytest.mark.parametrize(
    "topic, schema_name, keys",
    [
        (
            "opening",
            "Opening",
            "hello flight budget_s policy started model lossy in_flight version",
        ),
        ("frame", "Sent", "header saved"),
        ("turn", "Turn", "header policy instance model shadow control next_gate notice fault"),
        ("turn", "Turn", "stages_s seen heir_of imported_state airborne failsafe_cause"),
        ("plan", "Plan", "gates"),
        ("swap", "Swap", "policy model"),
        ("result", "Result", "finished gates_passed gates_total track reason time_s lap_times_s"),
        ("closing", "Closing", "frames saved dropped problem"),
    ],
)
def test_stored_names_are_unchanged(topic, schema_name, keys):
    record_type = records.RECORD_TYPES[f"/flight/{topic}"]
    assert records.FORMATS[record_type].schema_name == f"holeshot.{schema_name}"
    assert set(keys.split()) <= records.build_json_schema(record_type)["properties"].keys()
