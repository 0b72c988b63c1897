"""Measures latency on a user's own machine, link and policy."""

import math
import re
import statistics
import time
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from holeshot.clients import Client
from holeshot.protocol import Camera, Frame, Hello, InputError, Reply
from holeshot.protocol.camera import RACING_CAMERA
from holeshot.protocol.codec import to_builtins
from holeshot.protocol.deadline import get_default_budget_s
from holeshot.protocol.headers import require_image_size
from holeshot.protocol.link import LinkStatistics
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.tracks import load_track

_MEASUREMENT_BUDGET_S = 2.0  # far above any real budget, so that slow frames are timed in full
_HEADROOM_MS = 2.0  # the bridge sends a fallback this long before a frame's deadline
_WARM_UP_FRAMES = 5


@dataclass(frozen=True)
class LatencyResult:
    policy: str
    size: str
    default_budget_ms: float
    round_trip_ms: float
    replies: list[Reply]
    link: LinkStatistics | None = None  # None in a run of under a second
    lost_frame_count: int = 0  # without a reply of their own

    @property
    def latency_ms(self) -> dict[str, float]:
        percentiles_ms = (
            np.percentile([reply.latency_s for reply in self.replies], [50, 99, 99.9]) * 1000
        )
        return dict(zip(("p50", "p99", "p99.9"), percentiles_ms.round(3).tolist(), strict=True))

    @property
    def failures(self) -> list[str]:
        return [reply.cause or reply.status for reply in self.replies if reply.status != "ok"]

    @property
    def budget_ms(self) -> int | None:
        """The smallest budget that 99.9% of these frames would have met."""
        return None if self.failures else math.ceil(self.latency_ms["p99.9"] + _HEADROOM_MS)

    @property
    def meets_default_budget(self) -> bool:
        return self.budget_ms is not None and self.budget_ms <= self.default_budget_ms

    @property
    def stages_ms(self) -> dict[str, float]:
        stages = [reply.stages_s for reply in self.replies if reply.status == "ok"] or [{}]
        return {
            name: round(1000 * float(np.median([stages_s[name] for stages_s in stages])), 3)
            for name in stages[0]
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "policy": self.policy,
            "size": self.size,
            "latency_ms": self.latency_ms,
            "stages_ms": self.stages_ms,
            "round_trip_ms": self.round_trip_ms,
            "budget_ms": self.budget_ms,
            "default_budget_ms": self.default_budget_ms,
            "holds": self.meets_default_budget,
            "frames": len(self.replies),
            "failed_frames": len(self.failures),
            "lost_frames": self.lost_frame_count,
            "link": self.link and to_builtins(self.link),
        }

    def format_report(self) -> str:
        latency = ", ".join(f"{name} {ms:.2f}" for name, ms in self.latency_ms.items())
        stages = ", ".join(f"{name} {ms:.2f}" for name, ms in self.stages_ms.items())
        conclusion = (
            f"{len(self.failures)} frames failed, so no budget holds: {self.failures[0]}"
            if self.failures
            else f"This holds a budget of {self.budget_ms} ms, "
            f"{'within' if self.meets_default_budget else 'over'} "
            f"the default of {self.default_budget_ms:.1f} ms."
        )
        return (
            f"{self.policy} at {self.size}, {len(self.replies)} frames\n"
            f"  latency, ms        {latency}\n"
            f"  median stages, ms  {stages}\n"
            f"  link's round trip  {self.round_trip_ms:.2f} ms\n{self._format_link()}{conclusion}"
        )

    def _format_link(self) -> str:
        if (link := self.link) is None:
            return ""
        loss = "unknown" if link.loss is None else f"{link.loss:.1%}"
        return (
            f"  uplink             {link.transport}, {link.encoding}, "
            f"{link.mbit_per_s:.1f} Mbit/s\n"
            f"  jitter and loss    {link.jitter_ms:.2f} ms, {loss} of packets, "
            f"{self.lost_frame_count} frames\n"
        )


def parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,6})[xX](\d{1,6})", text.strip())):
        raise InputError(f"{text!r} is not a size; write it like 640x360")
    require_image_size(int(match[1]), int(match[2]))
    return int(match[1]), int(match[2])


def render_start_frame(width: int, height: int, fps: float) -> tuple[Hello, Frame]:
    """Render the start of `circle`, so that a gate policy has gates to detect."""
    camera = Camera.from_fov(width, height, 140, "fisheye", RACING_CAMERA.tilt_rad)
    scale = min(640 / max(width, height), 1)
    render_camera = camera.stretch_to_size(math.ceil(width * scale), math.ceil(height * scale))
    simulator = Simulator(load_track("circle"), camera=render_camera, fps=fps)
    simulator.advance(1 / fps)
    frame = simulator.capture()
    assert frame  # only realistic conditions drop frames
    hello = replace(simulator.hello(), name="bench", camera=camera)
    return hello, replace(frame, image=cv2.resize(frame.image, (width, height)))


def measure_latency(
    url: str, policy: str, width: int, height: int, fps: float, seconds: float
) -> LatencyResult:
    """Fly a still image for `seconds`, and time every frame."""
    hello, frame = render_start_frame(width, height, fps)
    replies: list[Reply] = []
    link_samples: list[LinkStatistics] = []
    with Client(url, policy, hello=hello, budget_s=_MEASUREMENT_BUDGET_S) as client:
        session = client.session
        # A lost datagram has no reply to wait for; on a stream, waiting times a slow policy alone.
        is_pipelined = not (session.connection and session.connection.is_reliable)
        start_s = tick_s = time.perf_counter()
        while tick_s < start_s + seconds or len(replies) <= _WARM_UP_FRAMES:
            time_s = session.frame_count / fps
            imu = tuple(replace(sample, time_s=time_s) for sample in frame.imu[-1:])
            client.send(frame, captured_s=time_s, imu=imu)
            tick_s = max(tick_s + 1 / fps, time.perf_counter())
            while reply := client.receive(
                tick_s if is_pipelined or not session.pending_frame_count else math.inf
            ):
                replies.append(reply)
            if client.link and client.link not in link_samples[-1:]:
                link_samples.append(client.link)
    default_budget_s = get_default_budget_s(fps, session.round_trip_s, session.jitter_s)
    return LatencyResult(
        policy,
        f"{width}x{height}",
        round(1000 * default_budget_s, 3),
        round(1000 * session.round_trip_s, 3),
        replies[_WARM_UP_FRAMES:],
        _average_link_statistics(link_samples) if link_samples else None,
        session.watchdog.deadlines.superseded_count,
    )


def _average_link_statistics(samples: list[LinkStatistics]) -> LinkStatistics:
    losses = [sample.loss for sample in samples if sample.loss is not None]
    return replace(
        samples[-1],
        jitter_ms=round(statistics.mean(sample.jitter_ms for sample in samples), 3),
        mbit_per_s=round(statistics.mean(sample.mbit_per_s for sample in samples), 3),
        loss=round(statistics.mean(losses), 4) if losses else None,
    )
