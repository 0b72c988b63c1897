"""Extracts drawable data from a plug-in's Insight, which may be malformed."""

import contextlib

import numpy as np

from holeshot.bridge.recording.records import PlanRecord
from holeshot.policies import Insight, SeenGate
from holeshot.protocol import Gate
from holeshot.protocol.course import MAX_GATES

MAX_PLAN_POINTS = 400
_MALFORMED = (TypeError, ValueError, AttributeError, OverflowError)


def extract_seen_gates(insight: Insight | None) -> tuple[SeenGate, ...]:
    with contextlib.suppress(*_MALFORMED):
        if insight is not None:
            return tuple(
                SeenGate(
                    round(float(gate.confidence), 4),
                    tuple(
                        (round(float(x), 2), round(float(y), 2)) for x, y in gate.corners_px[:16]
                    ),
                )
                for gate in insight.seen[:MAX_GATES]
            )
    return ()


def extract_plan(insight: Insight | None) -> PlanRecord:
    with contextlib.suppress(*_MALFORMED):
        if insight is not None:
            points = np.array(insight.plan_m, float).reshape(-1, 3)
            points = points[:: len(points) // MAX_PLAN_POINTS + 1]
            points = points[np.isfinite(points).all(axis=1)].round(3)
            gates = tuple(gate for gate in insight.gates[:MAX_GATES] if isinstance(gate, Gate))
            return PlanRecord(gates, tuple(map(tuple, points.tolist())))
    return PlanRecord()
