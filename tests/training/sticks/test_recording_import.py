import numpy as np
import pytest

from holeshot.bridge.flights.events import FrameReceived
from holeshot.bridge.recording.records import EndRecord, StartRecord
from holeshot.bridge.recording.writer import FlightWriter
from holeshot.policies.loader import load_policy
from holeshot.protocol import Control, Frame, Hello, InputError, Reply
from holeshot.protocol.arrays import pack_arrays
from holeshot.protocol.headers import FrameHeader
from holeshot.training.sticks.dataset import read_dataset
from holeshot.training.sticks.imitation import ImitationConfig, train_imitation
from holeshot.training.sticks.recording_import import ImportConfig, ImportResult, import_recordings

PILOT_STICKS = (0.25, -0.5, 0.75, 0.0)


def create_image(level):
    return np.full((36, 64, 3), level, np.uint8)


def write_recording(path, frames_and_replies):
    start_record = StartRecord(Hello(lockstep=True), 1, 1 / 60, "test", "2027-01-01T00:00:00Z")
    with path.open("wb") as file:
        writer = FlightWriter(file, start_record)
        for frame_id, (frame, control, status) in enumerate(frames_and_replies, 1):
            arrays, buffers = pack_arrays(frame, frame.image.nbytes)
            header = FrameHeader(frame_id, 64, 36, captured_s=frame_id / 60)
            header.overridden = frame.overridden
            header.arrays = tuple(arrays)
            payload = memoryview(b"".join([frame.image.tobytes(), *map(bytes, buffers)]))
            writer.write_frame(FrameReceived(frame_id, header, payload, 0.0), True)
            writer.write_reply(Reply(frame_id, control, status))
        writer.finish(EndRecord(frame_id, frame_id, 0))
    return path


@pytest.fixture
def mixed_recording(tmp_path):
    """A policy gives rates that depend on the brightness, between a pilot and a failsafe."""
    extras = {"pilot_sticks": np.array(PILOT_STICKS, np.float32)}
    ignored = Control.rates(1.0, 9.0)
    return write_recording(
        tmp_path / "flight.mcap",
        [
            (Frame(create_image(120), overridden=True, extras=extras), ignored, "ok"),
            (Frame(create_image(120), overridden=True), ignored, "ok"),
            (Frame(create_image(30)), Control.rates(0.3, -3.0), "ok"),
            (Frame(create_image(220)), Control.rates(0.6, 3.0), "ok"),
            (Frame(create_image(120)), ignored, "late"),
            (Frame(create_image(120)), Control.sticks(), "failsafe"),
        ],
    )


def test_mixed_kinds_require_a_choice_and_write_nothing(mixed_recording, tmp_path):
    with pytest.raises(InputError, match=r"1 with sticks.*2 with rates.*--kind"):
        import_recordings([mixed_recording], ImportConfig(), tmp_path / "set")
    with pytest.raises(InputError, match="no frame has sticks from --source policy"):
        import_recordings([mixed_recording], ImportConfig("sticks", "policy"), tmp_path / "set")
    assert not (tmp_path / "set").exists()


def test_overridden_frames_are_labelled_with_pilot_sticks(mixed_recording, tmp_path):
    config = ImportConfig(source="pilot", width=32)
    for _ in range(2):  # the second call resumes
        result = import_recordings([mixed_recording], config, tmp_path / "set")
        assert result == ImportResult("sticks", 1, 5)
    dataset = read_dataset(tmp_path / "set")
    assert ([sample.values for sample in dataset.samples], dataset.size_px) == (
        [PILOT_STICKS],
        (32, 18),
    )


def test_network_trained_on_rates_loads_and_gives_them(mixed_recording, tmp_path):
    import_recordings([mixed_recording], ImportConfig("rates"), tmp_path / "set")
    config = ImitationConfig("nvidia", steps=150, filters=0.2, batch_size=8)
    train_imitation(read_dataset(tmp_path / "set"), config, tmp_path / "model.onnx", "set")
    policy = load_policy(str(tmp_path / "model.onnx"))()
    assert policy.gives == "rates"
    assert policy.act(Frame(create_image(30))).values == pytest.approx((0.3, -3, 0, 0), abs=0.2)
    assert policy.act(Frame(create_image(220))).values == pytest.approx((0.6, 3, 0, 0), abs=0.2)


def test_dataset_with_both_kinds_is_refused(mixed_recording, tmp_path):
    for kind in ("sticks", "rates"):
        import_recordings([mixed_recording], ImportConfig(kind), tmp_path / kind)
        (tmp_path / "both").mkdir(exist_ok=True)
        (tmp_path / kind / "001").rename(tmp_path / "both" / kind)
    with pytest.raises(InputError, match=r"holds sticks and .* holds rates"):
        read_dataset(tmp_path / "both")
