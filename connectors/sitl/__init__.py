"""Rehearse a real flight against firmware that runs as software in the loop (SITL)."""
