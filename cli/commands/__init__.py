"""The policy server for drones that fly by camera."""
