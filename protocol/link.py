"""Headers that describe the link, and that set up and monitor `udp://`."""

from dataclasses import dataclass, field

from holeshot.protocol.errors import InputError
from holeshot.protocol.units import require_finite

_MAX_LABEL_CHARS = 40


@dataclass(frozen=True, slots=True)
class LinkStatistics:
    """A client's measurements of its uplink, over about one second."""

    transport: str  # the URL scheme in use, which is "tls" if UDP is blocked
    encoding: str  # such as "raw" or "JPEG 75, 640x360"
    jitter_ms: float  # the mean change in uplink time from one frame to the next
    mbit_per_s: float
    loss: float | None = None  # the fraction of packets, where the transport reports it

    def __post_init__(self) -> None:
        require_finite("a link's figures", self.jitter_ms, self.mbit_per_s, self.loss or 0)
        if max(len(self.transport), len(self.encoding)) > _MAX_LABEL_CHARS:
            raise InputError(f"transport and encoding have at most {_MAX_LABEL_CHARS} characters")


@dataclass(frozen=True, slots=True)
class DatagramKeys:
    """The SRTP parameters of one connection. They are sent only over TLS."""

    ssrc: int
    client_key: bytes = field(repr=False)
    bridge_key: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class LinkReport:
    """The bridge's running totals of a client's datagrams."""

    expected_packets: int
    received_packets: int
    received_bytes: int
    time_s: float  # the bridge's monotonic clock
