"""Makes `import paddle` give Oarlock, in this process and in those that it starts."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from oarlock import version
from oarlock.compat.completion import refuse_import

# It holds a `sitecustomize` that installs the alias on demand, and `paddlepaddle`'s metadata.
_STARTUP = str(Path(__file__).with_name("startup"))


def install_as_paddle() -> None:
    """Makes `paddle` and its submodules names for Oarlock's, here and in child processes.

    From then on version checks see Paddle 3.3.1. Call it before anything imports `paddle`.
    """
    oarlock = sys.modules["oarlock"]
    if sys.modules.get("paddle") not in (None, oarlock):
        raise RuntimeError(
            "another paddle is already imported: call install_as_paddle() first, in a new process"
        )
    sys.modules["paddle"] = oarlock
    vars(oarlock)["__version__"] = version.full_version
    if _Alias not in sys.meta_path:
        sys.meta_path.insert(0, _Alias)
    if _STARTUP not in sys.path:
        sys.path.insert(0, _STARTUP)
    pass_to_children()
    # Paddle imports it, and libraries count on that: it cannot be imported after pip has been.
    if "pip" not in sys.modules:
        with contextlib.suppress(ImportError):
            importlib.import_module("setuptools")


def pass_to_children() -> None:
    """Gives the alias to every Python that inherits this process's environment."""
    folders = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    if _STARTUP not in folders:
        os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *folders])


def _ours(name: str) -> str:
    return "oarlock" + name.removeprefix("paddle")


class _Alias(Loader):
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent = name.rpartition(".")[0]
        # A package of the user's may have been put below `paddle`, and finds its own modules.
        is_ours = not parent or sys.modules.get(parent) is sys.modules.get(_ours(parent))
        if name.partition(".")[0] != "paddle" or not is_ours:
            return None
        if (ours := importlib.util.find_spec(_ours(name))) is None:
            refuse_import(_ours(name), sys._getframe(1))
            return None
        return ModuleSpec(name, cls(), origin=ours.origin)

    def get_code(self, name: str) -> CodeType | None:
        """For `python -m paddle.distributed.launch`."""
        spec: Any = importlib.util.find_spec(_ours(name))
        return spec.loader.get_code(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        ours = importlib.import_module(_ours(module.__name__))
        sys.modules[module.__name__] = ours
        # Importing a submodule later would bind it here, over any function of the same name.
        for name, each in list(sys.modules.items()):
            if name.startswith(f"{ours.__name__}."):
                sys.modules.setdefault("paddle" + name.removeprefix("oarlock"), each)
