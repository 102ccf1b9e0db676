"""What the runtime expects of a model: its keys, its tensors and their roles, and the size of its cache."""
