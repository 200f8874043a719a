"""Python runs this as it starts, when `oarlock run` has put this folder on PYTHONPATH.

Oarlock is loaded only by `import paddle`, so a script can still set variables for it first.
"""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


class _Paddle:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "paddle":
            return None
        # Libraries look for the package's folder before they import it.
        folder = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        return importlib.util.spec_from_file_location(
            name,
            os.path.join(folder, "__init__.py"),
            loader=self,  # type: ignore[arg-type]
            submodule_search_locations=[folder],
        )

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: object) -> None:
        del sys.modules["paddle"]
        importlib.import_module("oarlock").install_as_paddle()


def _run_the_one_that_this_hides() -> None:
    here = os.path.dirname(__file__)
    spec = PathFinder.find_spec(__name__, [each for each in sys.path if each != here])
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _Paddle())
_run_the_one_that_this_hides()
