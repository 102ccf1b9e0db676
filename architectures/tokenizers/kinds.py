"""The values of tokenizer.ggml.model that llama.cpp knows."""

WITHOUT_TOKENS = ("none", "no_vocab")
WITH_PRE_TOKENIZER = ("gpt2", "hybriddna", "whitespace")
WITH_MERGES = (*WITH_PRE_TOKENIZER, "gemma4")
ALL = (*WITHOUT_TOKENS, *WITH_MERGES, "llama", "bert", "t5", "rwkv", "plamo2", "plamo3", "test")
