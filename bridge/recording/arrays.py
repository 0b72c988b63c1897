"""A frame's extra cameras, depth and user arrays, as one foxglove.RawImage each."""

from collections.abc import Iterator, Sequence

from foxglove_schemas_protobuf.RawImage_pb2 import RawImage

from holeshot.bridge.recording import foxglove, records
from holeshot.protocol import InputError
from holeshot.protocol.arrays import ArrayRef, split_payload
from holeshot.protocol.framing import MAX_PAYLOAD_BYTES

TOPIC_BY_ROLE = {
    "image": records.EXTRA_IMAGES,
    "depth": records.DEPTH,
    "extra": records.EXTRA_ARRAYS,
}
_ALIGNMENT_BYTES = 16


def build_array_messages(
    time_ns: int, refs: Sequence[ArrayRef], payload: memoryview
) -> Iterator[tuple[str, bytes, memoryview]]:
    """Yield the topic, message prefix and uncopied data of each array in `payload`."""
    array_bytes = split_payload(refs, payload)[1]
    for ref in refs:
        data = array_bytes[ref.offset : ref.end]
        height, width = (1, len(data)) if ref.role == "extra" else ref.shape[:2]
        message = RawImage(
            width=width,
            height=height,
            step=len(data) // height,
            encoding={"image": "rgb8", "depth": "32FC1", "extra": "8UC1"}[ref.role],
            **foxglove.build_header_fields(time_ns, ref.name or "camera"),
        )
        yield TOPIC_BY_ROLE[ref.role], foxglove.serialize_prefix(message, len(data)), data


def join_arrays(refs: Sequence[ArrayRef], messages: Sequence[bytes]) -> memoryview:
    """Return a writable buffer that ends with the arrays. Raises InputError if one is missing."""
    arrays = [RawImage.FromString(message).data for message in messages]
    if [len(data) for data in arrays] != [ref.end - ref.offset for ref in refs]:
        raise InputError("the recorded arrays do not match the frame's header")
    padding = -refs[0].offset % _ALIGNMENT_BYTES
    if (size := max(ref.end for ref in refs)) > MAX_PAYLOAD_BYTES:
        raise InputError(f"the recorded arrays span {size} bytes, which is over the limit")
    buffer = bytearray(padding + size)
    for ref, data in zip(refs, arrays, strict=True):
        buffer[padding + ref.offset : padding + ref.end] = data
    return memoryview(buffer)
