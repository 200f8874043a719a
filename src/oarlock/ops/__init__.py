"""Every op and composite, one file per family. The stub beside this file lists them."""

import gc
import importlib
import pkgutil

from oarlock.core.declare import DECLARED

# Declaring makes many objects and no garbage. They would set off a full collection, which walks
# everything that PyTorch has made, for a third of the time of `import oarlock`.
_was_collecting = gc.isenabled()
gc.disable()
try:
    for _family in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{_family.name}")
finally:
    if _was_collecting:
        gc.enable()

_names = {name: call for name, call in DECLARED.items() if not name.startswith("__")}
if _clashes := _names.keys() & globals().keys():
    raise ImportError(f"an op and a module of ops share a name: {sorted(_clashes)}")
globals().update(_names)
