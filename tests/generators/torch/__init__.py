"""The PyTorch cases: small programs saved as `.pt2` files."""
