"""What model is in a checkpoint: its forms, decodings and adapters, its family and its vocabulary."""
