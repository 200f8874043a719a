"""Speed and memory beside PyTorch and Paddle. `make bench` runs `benchmarks.run`."""
