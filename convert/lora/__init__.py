"""LoRA adapters from PEFT: merged into their base model, or written as adapter files for llama.cpp."""
