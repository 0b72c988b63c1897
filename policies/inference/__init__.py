"""Model inference on the CPU or a GPU."""
