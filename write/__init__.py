"""How a plan reaches the disk: offsets, chunks, executors, resuming and the final rename."""
