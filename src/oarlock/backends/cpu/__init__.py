"""The CPU's back end: sweeps and products as machine code, through LLVM."""
