"""Whatever runs a model: statistics, error feedback, size targets and evaluation."""
