"""Machine code for the host CPU: written with `emitter`, built by `jit`, run by `launcher`.

This package loads LLVM, so the modules above import it on first use.
"""
