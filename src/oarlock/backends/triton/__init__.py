"""Kernels for GPUs: the optimizer's two passes, over many tensors at once, and cross-entropy."""
