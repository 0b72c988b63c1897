"""Writes one flight's records to an MCAP file. Calls block, so Recorder uses a thread.

All records about a frame have that frame's log time. Pixels are in separate chunks, so the other
records can be read without them.
"""

import contextlib
import json
import math
import time
from collections import OrderedDict
from dataclasses import replace
from typing import IO, Any

from holeshot.bridge.flights import image_decoding
from holeshot.bridge.flights.events import FrameReceived, Notice
from holeshot.bridge.recording import foxglove, records
from holeshot.bridge.recording.arrays import build_array_messages
from holeshot.bridge.recording.images import encode_jpeg
from holeshot.bridge.recording.insight_validation import extract_plan, extract_seen_gates
from holeshot.bridge.recording.mcap_writer import McapWriter
from holeshot.bridge.recording.records import (
    EndRecord,
    FrameRecord,
    PlanRecord,
    PolicyResultRecord,
    RaceResultRecord,
    ScalarsRecord,
    StartRecord,
    SwapRecord,
    TruthRecord,
)
from holeshot.policies import Insight
from holeshot.protocol import InputError, Reply

LOSSY_QUALITY = 85
_PLAN_PERIOD_NS = 100_000_000
_MAX_TRACKED_FRAMES = 16_384  # a shadow's result may trail its frame by this many


class FlightWriter:
    def __init__(self, file: IO[bytes], start_record: StartRecord) -> None:
        self._start_record = start_record
        self._hello = start_record.hello
        metadata = {
            "version": str(records.VERSION),
            "opening": records.encode_json(start_record).decode(),
        }
        self._mcap = McapWriter(file, records.METADATA, metadata)
        self._channels: dict[str, int] = {}
        self._pending_messages: list[tuple[int, int, bytes]] = []
        self._times_ns: OrderedDict[int, int] = OrderedDict()  # by frame id
        self._now_ns = time.time_ns() // 1000 * 1000
        self._clock_s: float | None = None
        self._size: tuple[int, int] | None = None
        self._plan = PlanRecord()
        self._planned_ns = 0
        self._write_header()

    def _write_header(self) -> None:
        start_record = self._start_record
        for topic in records.TOPICS:
            self._channels[topic] = self._mcap.add_channel(topic, *_describe_channel(topic))
        self._queue_json_record(start_record, self._now_ns)
        if course := self._hello.course:
            self._queue_protobuf_message(
                "/map", self._now_ns, foxglove.build_scene(self._now_ns, PlanRecord(course.gates))
            )
        self.flush()

    def write_frame(self, received: FrameReceived, saved: bool) -> None:
        header = replace(received.header, shared=None)
        time_ns = self._advance_clock(received)
        if saved:
            self._write_image(received, time_ns)
        self._queue_json_record(FrameRecord(header, saved), time_ns)
        camera = self._hello.camera
        odometry = header.odometry
        if camera and self._size != (size := (header.width, header.height)):
            self._size = size
            with contextlib.suppress(InputError):  # the aspect ratio differs from the camera's
                calibration = foxglove.build_calibration(time_ns, camera.scale_to_size(*size))
                self._queue_protobuf_message("/camera/calibration", time_ns, calibration)
        if odometry and math.isfinite(sum(odometry.position_m + odometry.world_from_body)):
            pose = foxglove.build_pose(time_ns, odometry)
            self._queue_protobuf_message("/pose", time_ns, pose)
            self._queue_protobuf_message("/tf", time_ns, foxglove.build_transforms(pose, camera))

    def _advance_clock(self, received: FrameReceived) -> int:
        """Return a strictly increasing log time: arrival time, or simulated time in lockstep."""
        clock_s = received.header.captured_s if self._hello.lockstep else received.arrived_s
        step_s = 0.0 if self._clock_s is None else clock_s - self._clock_s
        if self._hello.lockstep and self._clock_s is not None and not 0 < step_s < 60:
            step_s = 1 / self._hello.fps
        self._clock_s = clock_s
        self._now_ns += 1000 * max(round(step_s * 1e6), 1)
        self._times_ns[received.id] = self._now_ns
        if len(self._times_ns) > _MAX_TRACKED_FRAMES:
            self._times_ns.popitem(last=False)
        return self._now_ns

    def _write_image(self, received: FrameReceived, time_ns: int) -> None:
        header = received.header
        image = header.get_image_payload(received.payload)
        is_jpeg = header.encoding == "jpeg"
        if self._start_record.lossy and not is_jpeg:
            image = encode_jpeg(
                image_decoding.decode_image(header, received.payload), LOSSY_QUALITY
            )
            is_jpeg = True
        prefix = foxglove.build_image_prefix(time_ns, header, len(image), is_jpeg)
        messages = [
            (records.JPEG if is_jpeg else records.RAW, prefix, image),
            *build_array_messages(time_ns, header.arrays, received.payload),
        ]
        self._mcap.write_uncompressed(
            time_ns, ((self._channels[topic], prefix, data) for topic, prefix, data in messages)
        )

    def write_policy_result(
        self,
        result: PolicyResultRecord,
        insight: Insight | None,
        scalars: dict[str, float] | None = None,
    ) -> None:
        if (time_ns := self._times_ns.get(result.header.id)) is None:
            return  # the frame arrived before recording began
        result.header = replace(result.header, shared=None)
        result.seen = extract_seen_gates(insight)
        self._queue_json_record(result, time_ns)
        if result.shadow:
            return
        if scalars:
            self._queue_json_record(ScalarsRecord(scalars), time_ns)
        self._queue_protobuf_message(
            "/camera/gates", time_ns, foxglove.build_annotations(time_ns, result.seen)
        )
        if time_ns >= self._planned_ns + _PLAN_PERIOD_NS:
            plan = extract_plan(insight)
            self._planned_ns = time_ns
            if plan != self._plan:
                self._plan = plan
                self._queue_json_record(plan, time_ns)
                self._queue_protobuf_message("/map", time_ns, foxglove.build_scene(time_ns, plan))

    def write_reply(self, reply: Reply) -> None:
        if time_ns := self._times_ns.get(reply.frame_id):
            self._queue_json_record(reply, time_ns)

    def write_event(self, record: SwapRecord | Notice | RaceResultRecord | TruthRecord) -> None:
        self._queue_json_record(record, self._now_ns)
        if isinstance(record, TruthRecord):
            return
        if isinstance(record, Notice):
            log = foxglove.build_log(self._now_ns, record.text, "WARNING")
        else:
            log = foxglove.build_log(self._now_ns, record.description, "INFO")
        self._queue_protobuf_message("/log", self._now_ns, log)

    def _queue_json_record(self, record: object, time_ns: int) -> None:
        channel = self._channels[records.FORMATS[type(record)].topic]
        self._pending_messages.append((channel, time_ns, records.encode_json(record)))

    def _queue_protobuf_message(self, topic: str, time_ns: int, message: Any) -> None:
        self._pending_messages.append((self._channels[topic], time_ns, message.SerializeToString()))

    def flush(self) -> None:
        """Write pending records after their pixels, so a truncated file lists no missing frame."""
        self._mcap.write_batch(self._pending_messages)
        self._pending_messages.clear()

    def finish(self, end_record: EndRecord) -> None:
        self._queue_json_record(end_record, self._now_ns)
        self.flush()
        self._mcap.finish()


def _describe_channel(topic: str) -> tuple[str, str, str, bytes]:
    """Return the topic's message encoding, and its schema's name, encoding and data."""
    if record_type := records.RECORD_TYPES.get(topic):
        schema = json.dumps(records.build_json_schema(record_type)).encode()
        return "json", records.FORMATS[record_type].schema_name, "jsonschema", schema
    message_type = foxglove.TYPES[topic]
    name = message_type.DESCRIPTOR.full_name
    return "protobuf", name, "protobuf", foxglove.build_schema(message_type)
