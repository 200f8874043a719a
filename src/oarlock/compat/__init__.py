"""Runs Paddle code as it is: the `paddle` alias, and Paddle's other paths to our names."""
