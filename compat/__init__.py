"""Outside code, run unmodified on real Paddle and on Oarlock. See `make compat`."""
