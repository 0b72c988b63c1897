"""The web UI: live flights, recordings and the track editor."""
