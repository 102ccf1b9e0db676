"""What Ollama needs beside a GGUF. Before 0.30 it runs no Jinja, so the chat template is restated as a Go template."""
