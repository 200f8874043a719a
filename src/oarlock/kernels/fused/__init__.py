"""The kernels of the fused layers: PyTorch's own ops, with a backward that is written by hand."""
