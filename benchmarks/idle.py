"""Plug-ins that do nothing, quickly and slowly."""

import time

from holeshot.policies.hover import Hover


class Idle(Hover):
    pass


class Slow(Hover):
    """Logs each frame's age. On one host, the default `captured_s` shares this clock."""

    def act(self, frame):
        if frame.id:
            print("age", 1000 * (time.perf_counter() - frame.captured_s), flush=True)
        time.sleep(0.1)
        return super().act(frame)
