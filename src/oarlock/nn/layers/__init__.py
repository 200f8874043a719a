"""The built-in layers, one file per family. `oarlock.nn` exports them."""
