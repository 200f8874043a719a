"""What each of Paddle's ops means here, and how each of ours is written. One file per family."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
