"""Machine code for the host CPU: written with `emitter`, built by `jit`, run by `launcher`."""
