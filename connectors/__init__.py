"""Connectors to other people's systems: simulators, autopilots, cameras, transmitters."""
