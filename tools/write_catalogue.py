"""Writes `compat/catalogue.txt`: every module path of real Paddle, and the names in each.

Run it with real Paddle's Python. `oarlock/compat/catalogue.py` describes the format.
"""

import importlib
import inspect
import sys
import warnings
from pathlib import Path

import paddle  # noqa: TID251 (it is what this lists)

TARGET = Path(__file__).parents[1] / "src/oarlock/compat/catalogue.txt"
_SCRIPTS_AND_BINARIES = {"__main__", "include", "libs", "proto", "tensorrt", "cinn", "apy"}
# Nobody takes from these what they import themselves, which would double the file.
_MACHINERY = (
    *("_pir_ops", "jit.sot", "jit.dy2static.transformers", "incubate.distributed.fleet"),
    *("distributed.auto_parallel.static", "distributed.passes", "distributed.ps"),
)
_DATA = (bool, int, float, str, list, tuple, dict, set, frozenset, type(None))
_BINARY, _CORE = "base.libpaddle", "base.core"


def path_of(module_name):
    """Code reaches the binary's names through `base.core`."""
    return module_name.partition(".")[2].replace(_BINARY, _CORE)


def modules():
    root, found = Path(paddle.__file__).parent, {}
    for file in sorted(root.rglob("*.py")):
        parts = [
            each for each in file.relative_to(root).with_suffix("").parts if each != "__init__"
        ]
        if not _SCRIPTS_AND_BINARIES.intersection(parts):
            try:
                found[".".join(parts)] = importlib.import_module(".".join(["paddle", *parts]))
                # Some folders have no `__init__.py`.
                found[".".join(parts[:-1])] = sys.modules[".".join(["paddle", *parts[:-1]])]
            except Exception as error:
                print(f"left out {file}: {error!r}", file=sys.stderr)
    return found | {f"{_CORE}.{name}": getattr(paddle.base.core, name) for name in ("eager", "pir")}


def is_paddles(value):
    if inspect.ismodule(value):
        return value.__name__.partition(".")[0] == "paddle"
    origin = getattr(value, "__module__", None) or "paddle"
    return origin.partition(".")[0] in ("paddle", "logging") and not origin.startswith(
        "paddle.cinn"
    )


def catalogue(found):
    members = {
        path: {
            name: value
            for name, value in sorted(vars(module).items())
            if not name.startswith("__") and name != "TYPE_CHECKING" and is_paddles(value)
        }
        for path, module in found.items()
    }
    homes = {id(module): path for path, module in found.items()}
    by_depth = sorted(members, key=lambda path: (path.count("."), path))
    for only_where_defined in (True, False):
        for path in by_depth:
            for name, value in members[path].items():
                origin = path_of(getattr(value, "__module__", None) or "paddle.?")
                if not isinstance(value, _DATA) and (origin == path or not only_where_defined):
                    homes.setdefault(id(value), f"{path}.{name}".lstrip("."))
    for path, names in sorted(members.items()):
        is_package, words = hasattr(found[path], "__path__"), []
        for name, value in names.items():
            here = f"{path}.{name}".lstrip(".")
            home = here if isinstance(value, _DATA) else homes[id(value)]
            if inspect.ismodule(value) and (home == here or not is_package):
                continue
            if home == here:
                words.append(f"{name}!" if isinstance(value, _DATA) else name)
            elif is_package or not path.startswith(_MACHINERY):
                is_named_alike = home.endswith(f".{name}")
                words.append(f"{name}={home.removesuffix(name) if is_named_alike else home}")
        yield " ".join([path or ".", *words])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    TARGET.write_text("\n".join(catalogue(modules())) + "\n")
