"""Model families, tokenizers, the plan and its executors."""
