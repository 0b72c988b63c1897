"""Frame sources for a camera with no vehicle. The controls are displayed, not applied."""

import time
from collections import Counter
from collections.abc import Callable

from holeshot.connectors.cameras.calibration import CameraFactory
from holeshot.connectors.cameras.capture import CameraCapture
from holeshot.connectors.cameras.media_reader import DIRECTORY_FPS, MediaReader
from holeshot.protocol import Camera, Frame, Hello, InputError, Reply
from holeshot.protocol.headers import require_image_size


class LiveCameraSource:
    """A device or a network stream."""

    def __init__(
        self, capture: CameraCapture, camera: Camera | None, skipped: Counter[str]
    ) -> None:
        self._capture = capture
        self.skipped = skipped
        self._camera = camera
        self.stopped = False

    @property
    def done(self) -> bool:
        return self.stopped or self._capture.has_ended

    def hello(self) -> Hello:
        return Hello(name=self._capture.name[-100:], camera=self._camera, fps=self._capture.fps)

    def fileno(self) -> int:
        return self._capture.fileno()

    def capture(self) -> Frame | None:
        if (captured := self._capture.take_image()) is None:
            return None
        return Frame(
            captured.image,
            captured.capture_time_s,
            age_s=time.perf_counter() - captured.capture_time_s,
        )

    def apply(self, reply: Reply) -> None: ...

    def get_status(self) -> str:
        return self._capture.fault_reason or ""


class FileCameraSource:
    """Every frame of a video or a directory in order. It can run in lockstep."""

    def __init__(
        self,
        media: MediaReader,
        get_camera: CameraFactory | None,
        fps: float | None,
        on_unreadable: Callable[[InputError], None],
    ) -> None:
        self._media = media
        self._on_unreadable = on_unreadable
        self._requested_fps = fps
        self._fps = fps or media.fps or DIRECTORY_FPS
        self.skipped: Counter[str] = Counter()
        self.stopped = False
        self.sent_count = 0
        self.frame_names: dict[int, str | int] = {}  # file name or index, by recent frame id
        self._frames = media.read_frames(self._count_skipped)
        self._next_frame = next(self._frames, None)
        if self._next_frame is None:
            raise InputError(f"{media.path} contains no readable image")
        first = self._next_frame
        self._camera = get_camera(*first.size, first.stored_size) if get_camera else None

    @property
    def done(self) -> bool:
        return self.stopped or self._next_frame is None

    def hello(self) -> Hello:
        name = self._media.path.name[-100:].encode(errors="replace").decode()
        return Hello(name=name, camera=self._camera, fps=self._fps)

    def capture(self) -> Frame | None:
        media_frame = self._next_frame
        self._next_frame = next(self._frames, None)
        if media_frame is None:
            return None
        try:
            require_image_size(*media_frame.size)
            if self._camera:
                self._camera.scale_to_size(*media_frame.size)
        except InputError as error:
            self._count_skipped(InputError(f"{media_frame.path}: {error}"))
            return None
        self.sent_count += 1
        self.frame_names[self.sent_count] = (
            media_frame.index if self._media.is_video else media_frame.path.name
        )
        self.frame_names.pop(self.sent_count - 1000, None)
        return Frame(media_frame.image, media_frame.get_playback_time_s(self._requested_fps))

    def apply(self, reply: Reply) -> None: ...

    def advance(self, dt_s: float) -> None: ...

    def get_status(self) -> str:
        return f"{self.sent_count} of {self._media.frame_count or '?'}"

    def _count_skipped(self, error: InputError) -> None:
        self.skipped["unusable pictures"] += 1
        self._on_unreadable(error)
