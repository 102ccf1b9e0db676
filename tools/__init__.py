"""The commands, and how they print and draw."""
