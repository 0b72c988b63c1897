"""Policy executors: inline, in a subprocess, and their supervision."""
