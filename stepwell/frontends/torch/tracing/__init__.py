"""What needs PyTorch itself: its graphs and tensors as a `Program`, exporting modules, and decompositions."""
