"""Compiles the gate policies' kernels before the first frame, on several cores if none is cached.

`python -m holeshot.policies.gates.warmup STAGE` compiles one stage into numba's disk cache.
"""

import functools
import gc
import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np
from numba.core import event

from holeshot.policies.gates import vectors
from holeshot.policies.gates.detectors import Detection, locate
from holeshot.policies.gates.detectors.detection import PolarPose
from holeshot.policies.gates.estimation.gate_measurement import Exposure
from holeshot.policies.gates.estimation.gate_observer import GateObserver
from holeshot.policies.gates.pipeline import NavigationPipeline
from holeshot.protocol import Course, Frame, Gate, Hello, ImuSample, Odometry
from holeshot.protocol.camera import RACING_CAMERA

_logger = logging.getLogger("holeshot.compile")
_HELLO = Hello(
    camera=RACING_CAMERA,
    course=Course((Gate((4.0, 0.0, 1.5), 0.0), Gate((8.0, 2.0, 1.5), 1.0))),
    odometry=True,
    imu=True,
)
_HOVER = (0.0, 0.0, 1.5), vectors.ZERO, vectors.IDENTITY, vectors.ZERO


def _create_detection(polar: PolarPose | None = None) -> Detection:
    corners_m = np.array([(4, 0.5, 0.5), (4, -0.5, 0.5), (4, -0.5, -0.5), (4, 0.5, -0.5)])
    corners_px = RACING_CAMERA.project(corners_m @ RACING_CAMERA.body_from_camera)
    return Detection(1.0, corners_px, np.ones(4), np.ones(4, bool), polar)


def _run_pose_fitting() -> None:
    locate(_create_detection(), RACING_CAMERA, up=np.array([0.0, -1.0, 0.0]))


def _run_prediction() -> None:
    pipeline = NavigationPipeline(_HELLO)
    imu = (ImuSample(0.0, vectors.ZERO, (0.0, 0.0, 9.81)),)
    pipeline.advance(Frame(np.zeros((1, 1, 3), np.uint8), 0.0, Odometry(*_HOVER), imu))
    pipeline.estimator.get_state()


def _run_association_and_control() -> None:
    pipeline = NavigationPipeline(_HELLO)
    detection = _create_detection(PolarPose(np.array(vectors.UP), 4.0, 0.0))  # needs no pose fit
    exposure = Exposure(0.0, vectors.IDENTITY, vectors.ZERO)
    GateObserver(pipeline.map, RACING_CAMERA).update_map(
        [detection], RACING_CAMERA, exposure, 0, 0.0
    )
    pipeline.controller.predict(_HOVER, vectors.ZERO, 0.0)
    pipeline.controller.compute_control(_HOVER, (vectors.ZERO,) * 4, vectors.UP, 0.0)


def _run_planning() -> None:
    horizon = NavigationPipeline(_HELLO).state_machine.horizon
    horizon.restart((_HOVER[0], vectors.ZERO, vectors.ZERO, vectors.ZERO), 0.0, 0, None)
    horizon.replan(_HOVER, vectors.ZERO, 0.0, 0)


_STAGES = {
    "pose fitting": _run_pose_fitting,
    "prediction": _run_prediction,
    "association and control": _run_association_and_control,
    "planning": _run_planning,
}


class _CacheMissError(Exception):
    pass


class _CacheMissListener(event.Listener):
    """Interrupts this thread's first compilation, which starts only after a cache miss."""

    def __init__(self) -> None:
        self._thread_id = threading.get_ident()

    def on_start(self, _: event.Event) -> None:
        if threading.get_ident() == self._thread_id:
            raise _CacheMissError

    def on_end(self, _: event.Event) -> None: ...


def _compile_in_subprocess(stage: str) -> str:
    """A failure is ignored: the caller then compiles the stage itself, and raises the cause."""
    command = [sys.executable, "-m", __name__, stage]
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return stage


@functools.cache
def compile_kernels() -> None:
    """Load every kernel from the disk cache, or compile it and log the progress."""
    missing_stages = []
    for stage, run in _STAGES.items():
        try:
            with event.install_listener("numba:compile", _CacheMissListener()):
                run()
        except _CacheMissError:
            missing_stages.append(stage)
    if not missing_stages:
        return
    _logger.warning("compiling the gate policies (first run only)")
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        futures = [pool.submit(_compile_in_subprocess, stage) for stage in missing_stages]
        for count, future in enumerate(as_completed(futures), 1):
            _logger.warning(
                "compiling: %s is done (%d of %d)", future.result(), count, len(futures)
            )
    for stage in missing_stages:
        _STAGES[stage]()


if __name__ == "__main__":
    gc.disable()  # numba allocates many objects, and this process is short-lived
    _STAGES[sys.argv[1]]()
