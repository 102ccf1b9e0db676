"""What the runtime expects of a model: its keys, its tensors and their roles, and the size of its cache.

`records.find(name)` gives an `architecture.Architecture`. Only `records/` names architectures: the other modules hold
the terms that records are written in, and what holds for all.
"""
