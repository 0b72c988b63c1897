"""Code shared by connectors: ports, MAVLink, state buffering, threads and thrust curves."""
