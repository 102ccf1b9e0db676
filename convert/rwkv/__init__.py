"""RWKV 4 to 7. Every source is read into `weights.Weights`, and every target is written from them."""
