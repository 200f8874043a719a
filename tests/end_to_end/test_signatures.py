"""Every function, class and method that real Paddle also has takes the arguments that it takes."""

import re

import oarlock
from oarlock.core.keywords import SYNONYMS

NAMESPACES = """
    amp amp.debugging autograd callbacks device device.cuda distributed distributed.fleet
    distributed.fleet.utils distribution fft incubate incubate.nn incubate.nn.functional io jit
    linalg metric nn nn.functional nn.initializer nn.utils optimizer optimizer.lr profiler
    regularizer signal static static.amp static.nn text utils utils.unique_name vision.datasets
    vision.models vision.ops vision.transforms
""".split()  # noqa: SIM905

# The differences that are meant: which callables, and which of Paddle's parameters.
DELIBERATE = {
    # Refused: Oarlock has nothing that they would apply to.
    r"\w+_window": "layout",
    r"optimizer\.\w+\.backward": "callbacks",
    r"utils\.assert_same_structure": "skip_if",
    # It comes after `out`, which is taken only by keyword.
    r"(linalg\.|Tensor\.)?norm": "dtype",
    # None stands for the same default, which depends on the class's rank.
    r"nn\.\w*(Norm|Conv|Pad|[Pp]ool)\d[Dd](Transpose)?": "data_format",
    # None stands for PADDLE_PG_TIMEOUT, which has the same default.
    r"distributed\.new_group": "timeout",
    # Only the framework makes, or calls, these.
    r"callbacks\.ProgBarLogger\.on_epoch_begin": "epoch",
    r"jit\.TranslatedLayer": "persistable_vars programs",
}


def describe(paddle, namespaces, paths=None):
    """Each callable's parameters, as (name, kind, default). This also runs under real Paddle."""
    import functools
    import importlib
    import inspect

    def plain(default):
        if isinstance(default, list | tuple):
            return repr([plain(each) for each in default])
        if isinstance(default, int | float) and not isinstance(default, bool):
            return repr(float(default))
        is_literal = isinstance(default, bool | str | dict | None)
        return repr(default) if is_literal else "required" if default is empty else "an object"

    def members(path, value):
        yield path, value
        if inspect.isclass(value):
            yield from ((f"{path}.{n}", getattr(value, n)) for n in dir(value) if n[0] != "_")

    empty, found, seen = inspect.Parameter.empty, {}, set()
    for namespace in ("", *namespaces):
        module = importlib.import_module(f"{paddle.__name__}.{namespace}".rstrip("."))
        if paths is None:
            names = getattr(module, "__all__", None) or [n for n in dir(module) if n[0] != "_"]
            roots = [(f"{namespace}.{name}".lstrip("."), getattr(module, name)) for name in names]
            found |= {path: value for root in roots for path, value in members(*root)}
    for path in paths or ():
        found[path] = functools.reduce(lambda at, n: getattr(at, n, None), path.split("."), paddle)

    described = {}
    for path, value in found.items():
        is_method = path.split(".")[-2:-1] != [] and path.split(".")[-2][0].isupper()
        # A method that many classes inherit is compared once.
        if paths is None and is_method:
            if id(value) in seen and not path.startswith("Tensor."):
                continue
            seen.add(id(value))
        try:
            is_class = inspect.isclass(value)
            listed = [*inspect.signature(value.__init__ if is_class else value).parameters.values()]
        except (TypeError, ValueError):
            continue
        has_self = is_class or (is_method and not inspect.ismethod(value) and listed)
        described[path] = (
            [(each.name, each.kind.name, plain(each.default)) for each in listed[bool(has_self) :]],
            hasattr(value, "takes_other_spellings"),
        )
    return described


def differences(ours, theirs, takes_general_keywords):
    """The names of their parameters that a call could not use in the same way on ours."""
    own = {name: (kind, default) for name, kind, default in ours}
    order = [name for name, kind, _ in ours if kind.startswith("POSITIONAL")]
    kinds = {kind for _, kind, _ in ours}
    general = ("out", "requires_grad", "pin_memory") if "device" in own else ("out",)
    found = set()
    for position, (name, kind, default) in enumerate(theirs):
        if kind.startswith("VAR"):
            # Ours name the options that Paddle takes as `**configs`, and refuse any other.
            is_same = kind in kinds or kind == "VAR_KEYWORD" or len(theirs) <= 2
        elif name not in own:
            is_synonym = not set(SYNONYMS.get(name, ())).isdisjoint(order[position : position + 1])
            is_general = takes_general_keywords and (name in general or is_synonym)
            is_same = is_general or kind == "POSITIONAL_ONLY" or "VAR_KEYWORD" in kinds
        else:
            in_place = kind == "KEYWORD_ONLY" or order[position : position + 1] == [name]
            # `name` changes no result, and nobody passes it by position.
            is_same = (in_place or name == "name") and default in (own[name][1], "required")
        if not is_same:
            found.add(name)
    return found


def test_signatures_are_paddles(real_paddle):
    # `static.Variable` is only for `isinstance`. In Paddle it is the class of an older IR.
    ours = {k: v for k, v in describe(oarlock, NAMESPACES).items() if "static.Variable" not in k}
    theirs = real_paddle(describe, NAMESPACES, list(ours))
    assert len(theirs) > 1500
    found = {
        path: " ".join(sorted(names))
        for path, (parameters, _) in theirs.items()
        if (names := differences(ours[path][0], parameters, ours[path][1]))
    }
    meant = {
        path: pattern
        for path, names in found.items()
        for pattern, allowed in DELIBERATE.items()
        if names == allowed and re.fullmatch(pattern, path)
    }
    assert {path: names for path, names in found.items() if path not in meant} == {}
    assert set(meant.values()) == DELIBERATE.keys()
