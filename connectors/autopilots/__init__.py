"""Connectors for real vehicles: PX4, ArduCopter and Betaflight."""
