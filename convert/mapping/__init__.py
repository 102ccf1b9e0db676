"""The vocabulary in which a family is written: typed configs, rules for tensors, and the parts that families share."""
