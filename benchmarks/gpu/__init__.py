"""`make bench-gpu`: training on a GPU, beside the strongest way to do it in PyTorch."""
