"""What llama.cpp does with a vocabulary: the pre-tokenizers that it names, chat templates, and where it stops."""
