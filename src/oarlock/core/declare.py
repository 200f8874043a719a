"""`@op` and `@composite`: one declaration gives the function, the method and the in-place twin.

`tools/write_stubs.py` turns `DECLARED` and `PUBLIC` into stubs, for editors and mypy.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from types import CodeType, FunctionType
from typing import Any, TypeVar

import torch

from oarlock.core.backward_ops import backward_op
from oarlock.core.dispatch import casting, dispatch, running_in
from oarlock.core.dtypes import dtype_label
from oarlock.core.eager import unwrapped, wrapped
from oarlock.core.errors import GENERATED_FILE
from oarlock.core.keywords import with_other_spellings
from oarlock.core.methods import OpMethods
from oarlock.core.mode import Mode
from oarlock.core.op import OPS, Casts, Effect, Op, Precision, Rule, Trait
from oarlock.core.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Public:
    """What users call by a name, and whether it is `paddle.<name>`, `Tensor.<name>` or both."""

    call: Callable[..., Any]
    function: bool
    method: bool


# The names in `oarlock.ops`.
DECLARED: dict[str, Callable[..., Any]] = {}
PUBLIC: dict[str, Public] = {}
# Eager execution, which inspectors do not see.
_UNWATCHED = Mode()


def op(
    *,
    name: str | None = None,
    ir_name: str | None = None,
    legacy: str | tuple[str, ...] = (),
    listed_with: str | None = None,
    precision: Precision = Precision.FOLLOW,
    casts: Casts = Casts.INPUTS,
    effect: Effect = Effect.PURE,
    writes: tuple[str, ...] = (),
    never_narrowed: tuple[str, ...] = (),
    one_dtype: bool = False,
    traits: Trait = Trait.NONE,
    sizes: Rule | None = None,
    stated: Rule | None = None,
    elements: Rule | None = None,
    gradient: Rule | None = None,
    backward: Rule | bool = False,
    formula: Rule | None = None,
    parts: Rule | None = None,
    in_eval: Rule | None = None,
    overwriting: Rule | None = None,
    as_linear: Rule | None = None,
    untracked: bool = False,
    inplace: bool = False,
    function: bool = True,
    method: bool = True,
    aliases: tuple[str, ...] = (),
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Declares an op from its kernel: a function of PyTorch tensors with Paddle's signature.

    `name` defaults to the kernel's, `ir_name` to `name`, and `legacy` holds Paddle's older names.
    `writes` names the parameters that the kernel changes, which are never cast. `inplace` adds the
    twin `<name>_`, which gets the aliases like `mul_`. One such as `__add__` becomes a method and
    not a function. Every op also accepts Paddle's `name` argument, which changes no result.
    `backward` declares `<name>_backward`: it is that op's formula (see `backward_op`), or True if
    only recipes compute it. `Op` explains the other options.
    """

    def declare(kernel: Callable[..., Any]) -> Callable[..., Any]:
        # `inspect.signature` is slow enough to show in the time of `import oarlock`.
        code = inspect.unwrap(kernel).__code__
        declared = Op(
            name=ir_name or name or kernel.__name__,
            kernel=kernel,
            parameters=code.co_varnames[: code.co_argcount],
            legacy_names=(legacy,) if isinstance(legacy, str) else legacy,
            listed_with=None if listed_with is None else OPS[listed_with],
            precision=Precision.EXEMPT if writes and casts is Casts.INPUTS else precision,
            casts=casts,
            effect=Effect.MUTATES if writes else effect,
            writes=writes,
            untracked=untracked,
            never_narrowed=never_narrowed,
            one_dtype=one_dtype or precision is Precision.HALF,
            traits=traits,
            sizes=sizes,
            stated=stated,
            elements=elements,
            gradient=gradient,
            formula=formula,
            parts=parts,
            in_eval=in_eval,
            overwriting=overwriting,
            as_linear=as_linear,
        )
        if backward:
            twin = backward_op(declared, backward if callable(backward) else None)
            declared = replace(declared, backward=OPS.setdefault(twin.name, twin))
        call = _register(declared, name or kernel.__name__)
        of_twin = tuple(each for each in aliases if inplace and each[0] != "_" == each[-1])
        _publish(call, tuple(each for each in aliases if each not in of_twin), function, method)
        if inplace and effect is Effect.VIEW:
            _publish(_rebinding_twin(call), of_twin, function, method)
        elif inplace:
            writing = _register(_writing_twin(declared), f"{call.__name__}_")
            _publish(writing, of_twin, function, method)
        return call

    return declare


def composite(
    *, function: bool = True, method: bool = True, aliases: tuple[str, ...] = ()
) -> Callable[[_Function], _Function]:
    """Publishes a function that is written in ops, and so needs no kernel of its own."""

    def declare(call: _Function) -> _Function:
        _publish(call, aliases, function, method)
        return call

    return declare


def front(
    *, function: bool = True, method: bool = True, aliases: tuple[str, ...] = ()
) -> Callable[[_Function], _Function]:
    """Publishes a function in place of the op of the same name, which `oarlock.ops` keeps."""

    def declare(call: _Function) -> _Function:
        _expose(call, (call.__name__, *aliases), function, method)
        return call

    return declare


def exported(module: str, names: Iterable[str]) -> dict[str, Callable[..., Any]]:
    """The public forms of declared functions, for a namespace such as `linalg`."""
    return {
        name: PUBLIC[name].call if name in PUBLIC else _public_form(DECLARED[name], module)
        for name in names
    }


def op_of_parts(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Declares an internal op from its `parts`. Its kernel runs those eagerly, as they are."""

    def declare(parts: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(parts)
        def kernel(*arguments: Any) -> Any:
            with running_in(_UNWATCHED), casting(None):
                return unwrapped([parts(*wrapped(arguments))])[0]

        return internal_op(parts=parts, traits=Trait.CAST_AS_ONE, **options)(kernel)

    return declare


# For ops that users reach through `nn.functional`, an optimizer or a composite.
internal_op = functools.partial(op, function=False, method=False)


def _register(declared: Op, name: str) -> Callable[..., Any]:
    """Adds the op to the registry and returns its function.

    The function is compiled from text, as a dataclass's `__init__` is, so that Python itself
    binds keywords and defaults. `Signature.bind` would cost more than a small kernel does.
    """
    if declared.name in OPS:
        raise ValueError(f"the op {declared.name} is declared twice")
    OPS[declared.name] = declared
    kernel, code = declared.kernel, _code_for(", ".join(declared.parameters))
    scope: dict[str, Any] = {"_dispatch": dispatch, "_op": declared, "__name__": kernel.__module__}
    call = FunctionType(code.replace(co_name=name, co_qualname=name), scope)
    call.__defaults__ = (*(inspect.unwrap(kernel).__defaults__ or ()), None)
    call.__doc__ = kernel.__doc__
    call.__annotations__ = {
        key: text.replace("torch.Tensor", "Tensor")
        for key, text in {**kernel.__annotations__, "name": "str | None"}.items()
    }
    return call


@functools.cache
def _code_for(parameters: str) -> CodeType:
    """Many ops have the same parameters, and compiling is much of the import's time."""
    source = f"lambda {parameters}, name: _dispatch(_op, ({parameters},))"
    return eval(compile(source, GENERATED_FILE, "eval")).__code__


def _publish(
    call: Callable[..., Any], aliases: tuple[str, ...], function: bool, method: bool
) -> None:
    # The declaring module's other names are not attributes of it, so pickle looks here instead.
    call.__module__ = "oarlock.ops"
    for name in (call.__name__, *aliases):
        if name in DECLARED:
            raise ValueError(f"the name {name} is declared twice")
        DECLARED[name] = call
    _expose(call, (call.__name__, *aliases), function, method)


def _expose(call: Callable[..., Any], names: tuple[str, ...], function: bool, method: bool) -> None:
    found = {name: Public(call, False, True) for name in names if name.startswith("__")}
    if function or method:
        named = Public(_public_form(call, "oarlock.tensor"), function, method)
        found = dict.fromkeys(names, named) | found
    PUBLIC.update(found)
    for name, public in found.items():
        if public.method:
            setattr(OpMethods, name, public.call)


def _public_form(call: Callable[..., Any], module: str) -> Callable[..., Any]:
    public = with_other_spellings(call)
    public.__module__ = module
    return public


def _writing_twin(functional: Op) -> Op:
    """The op that stores `functional`'s result in its first input."""

    @functools.wraps(functional.kernel)
    def kernel(x: torch.Tensor, *rest: Any) -> torch.Tensor:
        # Backward may need the old value, which is about to be overwritten.
        if torch.is_grad_enabled() and _any_requires_grad((x, *rest)):
            rest = tuple(each.clone() if _shares_memory(each, x) else each for each in rest)
            result = functional.kernel(x.clone(), *rest)
        else:
            result = functional.kernel(x, *rest)
        if result.shape != x.shape or not torch.can_cast(result.dtype, x.dtype):
            raise ValueError(
                f"{functional.name}_ cannot store a {dtype_label(result.dtype)} result of shape "
                f"{list(result.shape)} in a {dtype_label(x.dtype)} tensor of shape {list(x.shape)}"
            )
        return x.copy_(result)

    kernel.__doc__ = f"`{functional.kernel.__name__}`, stored in its first argument."
    return Op(
        name=f"{functional.name}_",
        kernel=kernel,
        parameters=functional.parameters,
        precision=Precision.EXEMPT,
        effect=Effect.MUTATES,
        writes=functional.parameters[:1],
        traits=Trait.ONLY_WRITES if functional.effect is Effect.PURE else Trait.NONE,
    )


def _any_requires_grad(args: tuple[Any, ...]) -> bool:
    return any(isinstance(each, torch.Tensor) and each.requires_grad for each in args)


def _shares_memory(arg: Any, x: torch.Tensor) -> bool:
    return isinstance(arg, torch.Tensor) and arg.untyped_storage() is x.untyped_storage()


def _rebinding_twin(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The in-place form of a view: no memory changes, the tensor just becomes the view."""

    @functools.wraps(view)
    def twin(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        with casting(None):
            x._become(view(x, *args, **kwargs))
        return x

    twin.__name__ = twin.__qualname__ = f"{view.__name__}_"
    twin.__doc__ = f"`{view.__name__}`, applied to the tensor itself."
    return twin
