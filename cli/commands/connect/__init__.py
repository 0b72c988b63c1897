"""Join a simulator or an autopilot to a bridge."""
