"""Files only: lazy tensors, and the readers and writers of each container."""
