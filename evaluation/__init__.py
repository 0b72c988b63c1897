"""Races, the latency benchmark and reports."""
