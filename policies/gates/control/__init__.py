"""Trajectory tracking, and identification of the vehicle's response."""
