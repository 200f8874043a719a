"""`paddle.jit`: captures eager code as a program."""
