"""Whatever gives frames and takes controls."""
