"""Policies turn frames into controls."""

from holeshot.policies.policy import Failsafe, Insight, Policy, SeenGate

__all__ = ["Failsafe", "Insight", "Policy", "SeenGate"]
