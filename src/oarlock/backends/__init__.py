"""Code for particular devices. Each back end loads a compiler, so it is imported on first use."""
