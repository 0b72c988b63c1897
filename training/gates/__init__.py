"""Data sets, networks, training and scoring for the gate detectors."""

# Defaults, defined here so that `--help` does not import torch.
STEPS = {"corners": 12_000, "pencilnet": 6_000}
BATCH_SIZES = {"corners": 8, "pencilnet": 32}
FINE_TUNING_STEPS = 400
COMPARISON_STEPS = 500
COMPARISON_IMAGES = 6_000
HALL_SHARE = 0.2
