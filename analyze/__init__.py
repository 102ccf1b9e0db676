"""What is said about a file: summary, memory estimate, checks and differences."""
