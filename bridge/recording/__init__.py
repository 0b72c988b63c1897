"""Flights in MCAP files: writing, reading, replaying and exporting them."""
