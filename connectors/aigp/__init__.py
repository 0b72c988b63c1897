"""The AI Grand Prix simulator: chunked video and MAVLink, both over UDP."""
