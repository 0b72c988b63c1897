"""Messages as SRTP datagrams with Reed-Solomon parity. No I/O; docs/protocol.md has the format."""

import functools
import math
import struct
from dataclasses import dataclass, field

import pylibsrtp
from pyeclib.ec_iface import ECDriver

KEY_BYTES = 28  # an AES-128 master key and its salt (RFC 7714)
MAX_DATAGRAM_BYTES = 1200  # fits IPv6's minimum MTU, so that no router fragments it
MAX_FRAGMENT_BYTES = 1160
MAX_DATA_FRAGMENTS = 160
MAX_MESSAGE_BYTES = MAX_DATA_FRAGMENTS * MAX_FRAGMENT_BYTES
SSRC_OFFSET = 8  # of the big-endian SSRC in an RTP header, which SRTP leaves unencrypted

# RTP's version and payload type, sequence number, timestamp (the message id) and SSRC; then the
# fragment's index, the parity fragment count and the message's size.
_HEADER = struct.Struct(">HHIIBBI")
_RTP_VERSION_AND_TYPE = 0x8060
_MAX_FRAGMENTS = 255  # of a code over GF(256)
_REPLAY_WINDOW_PACKETS = 1024
_REORDER_WINDOW_MESSAGES = 16
_TARGET_MESSAGE_LOSS = 5e-4
_MIN_LOSS_PERCENT = 2
_MAX_LOSS_PERCENT = 20  # more loss is usually congestion, which more parity would worsen


@functools.cache
def get_parity_count(data_count: int, loss_percent: int) -> int:
    """Return the fewest parity fragments that meet _TARGET_MESSAGE_LOSS at this random loss."""
    loss = min(max(loss_percent, _MIN_LOSS_PERCENT), _MAX_LOSS_PERCENT) / 100
    for total in range(data_count + 1, _MAX_FRAGMENTS):
        recovery_probability = sum(
            math.comb(total, lost) * loss**lost * (1 - loss) ** (total - lost)
            for lost in range(total - data_count + 1)
        )
        if 1 - recovery_probability <= _TARGET_MESSAGE_LOSS:
            break
    return total - data_count


def _get_layout(message_bytes: int) -> tuple[int, int]:
    """Return the number of data fragments, and the size of each."""
    data_count = -(-message_bytes // MAX_FRAGMENT_BYTES)
    return data_count, -(-message_bytes // data_count)


@functools.lru_cache(maxsize=128)
def _get_erasure_code(data_count: int, parity_count: int) -> ECDriver:
    return ECDriver(k=data_count, m=parity_count, ec_type="isa_l_rs_cauchy")


def _create_srtp_session(key: bytes, ssrc: int) -> pylibsrtp.Session:
    policy = pylibsrtp.Policy(
        key, pylibsrtp.Policy.SSRC_SPECIFIC, ssrc, pylibsrtp.Policy.SRTP_PROFILE_AEAD_AES_128_GCM
    )
    policy.window_size = _REPLAY_WINDOW_PACKETS
    return pylibsrtp.Session(policy)


class DatagramEncoder:
    """The sending side of one direction. Each direction needs its own `key`."""

    def __init__(self, key: bytes, ssrc: int) -> None:
        self._protect = _create_srtp_session(key, ssrc).protect
        self._ssrc = ssrc
        self._sequence_number = 0
        self._message_id = 0

    def encode_message(self, message: bytes, loss_percent: int) -> list[bytes]:
        """Return the datagrams of `message`, which has 1 to MAX_MESSAGE_BYTES bytes."""
        data_count, fragment_bytes = _get_layout(len(message))
        parity_count = get_parity_count(data_count, loss_percent)
        if data_count == 1:
            fragments = [message] * (1 + parity_count)
        else:  # the library prefixes each fragment with metadata, which is not sent
            encoded = _get_erasure_code(data_count, parity_count).encode(message)
            fragments = [fragment[-fragment_bytes:] for fragment in encoded]
        self._message_id += 1
        datagrams = []
        for index, fragment in enumerate(fragments):
            self._sequence_number = (self._sequence_number + 1) & 0xFFFF
            header = _HEADER.pack(
                _RTP_VERSION_AND_TYPE,
                self._sequence_number,
                self._message_id & 0xFFFFFFFF,
                self._ssrc,
                index,
                parity_count,
                len(message),
            )
            datagrams.append(self._protect(header + fragment))
        return datagrams


@dataclass(slots=True)
class _PartialMessage:
    size: int
    parity_count: int
    fragments: dict[int, bytes] = field(default_factory=dict)
    is_complete: bool = False


class DatagramDecoder:
    """The receiving side of one direction. It holds at most 16 incomplete messages."""

    def __init__(self, key: bytes, ssrc: int) -> None:
        self._unprotect = _create_srtp_session(key, ssrc).unprotect
        self._messages: dict[int, _PartialMessage] = {}
        self._newest_message_id = 0
        self.expected_count = 0  # the highest authentic sequence number, without wrap-around
        self.received_count = 0
        self.received_bytes = 0
        self.rejected_count = 0  # forged, replayed, truncated, oversized or inconsistent

    def decode_datagram(self, datagram: bytes) -> bytes | None:
        """Return the message that `datagram` completes, if any. Invalid input is only counted."""
        try:
            if len(datagram) > MAX_DATAGRAM_BYTES:
                raise ValueError
            packet = self._unprotect(datagram)
            _, sequence_number, message_id, _, index, parity_count, size = _HEADER.unpack_from(
                packet
            )
        except (pylibsrtp.Error, ValueError, struct.error):
            self.rejected_count += 1
            return None
        self.received_count += 1
        self.received_bytes += len(datagram)
        if (advance := (sequence_number - self.expected_count) & 0xFFFF) < 0x8000:
            self.expected_count += advance
        if message_id > self._newest_message_id:
            self._newest_message_id = message_id
            oldest_id = message_id - _REORDER_WINDOW_MESSAGES
            self._messages = {key: item for key, item in self._messages.items() if key > oldest_id}
        elif message_id <= self._newest_message_id - _REORDER_WINDOW_MESSAGES:
            return None
        message = self._messages.get(message_id)
        if message is None:
            message = self._messages[message_id] = _PartialMessage(size, parity_count)
        if message.is_complete:
            return None
        return self._add_fragment(message, index, packet[_HEADER.size :])

    def _add_fragment(self, message: _PartialMessage, index: int, fragment: bytes) -> bytes | None:
        data_count, fragment_bytes = _get_layout(max(message.size, 1))
        if not (
            0 < message.size <= MAX_MESSAGE_BYTES
            and index < data_count + message.parity_count <= _MAX_FRAGMENTS
            and len(fragment) == fragment_bytes
        ):
            self.rejected_count += 1
            return None
        fragments = message.fragments
        fragments[index] = fragment
        if len(fragments) < data_count:
            return None
        message.is_complete = True
        message.fragments = {}
        if data_count == 1:
            return fragment
        if max(fragments) < data_count:
            return b"".join([fragments[key] for key in range(data_count)])[: message.size]
        # The fragments' metadata is generated here, so the C library parses nothing from a peer.
        code = _get_erasure_code(data_count, message.parity_count)
        templates = code.encode(bytes(message.size))
        return code.decode(
            [templates[key][:-fragment_bytes] + data for key, data in fragments.items()]
        )
