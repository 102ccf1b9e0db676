"""What a model computes: layer streaming, evaluation, and the RWKV evaluator."""
