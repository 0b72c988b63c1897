"""Trajectory planning through the gate map."""
