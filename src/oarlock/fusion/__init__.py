"""The planner: whole sequences of kernels, planned once for given sizes and then replayed.

A `Trace` is told what to compute, on `meta` tensors that stand for its arrays. It fuses as it goes.
A `Schedule` is a finished trace, with its code and its memory plan. All that depends on the device
is asked of a `Backend`.
"""
