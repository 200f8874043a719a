"""The back end for GPUs: sweeps as Triton kernels, and PyTorch's libraries for the rest."""
