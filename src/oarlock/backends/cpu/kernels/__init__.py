"""The bodies of the CPU's kernels, and the functions that launch them."""
