"""Every use of a PyTorch name that its releases do not promise to keep."""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# The public forms of these two cost several calls of Python, which a small step notices.
set_grad_enabled = torch._C._set_grad_enabled
increment_versions = torch._C._increment_version


def version(tensor: torch.Tensor) -> int:
    """A counter that rises with each in-place write to the tensor or a view of it."""
    return tensor._version


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that autograd knows this one to be a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


def is_saved_or_viewed(leaf: torch.Tensor) -> bool:
    """Whether a graph has saved the leaf, or autograd knows of a view of it."""
    # A leaf's own node holds it too, so that is made to exist and then allowed for.
    node = torch.autograd.graph.get_gradient_edge(leaf).node if leaf.requires_grad else None
    return bool(leaf._use_count() > 1 + (node is not None))  # type: ignore[attr-defined]


def has_tensors(memory: torch.UntypedStorage) -> bool:
    """Whether any tensor still uses it."""
    return torch._C._storage_Use_Count(memory._cdata) > 1


def gradient_hook_count(tensor: torch.Tensor) -> int:
    return len(tensor._backward_hooks or ()) + len(tensor._post_accumulate_grad_hooks or ())


def keeps_graph() -> bool:
    """Whether the running backward pass was given `retain_graph`."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


def backward_pass() -> int:
    """A number for the running backward pass, which no other has."""
    return torch._C._current_graph_task_id()


def is_in_backward() -> bool:
    return backward_pass() != -1


def saved_tensors_hooks_in_force() -> tuple[Callable[..., Any], Callable[..., Any]] | None:
    """The innermost block's functions, to pack and to unpack."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False)


def running_node() -> Any:
    """The node that this thread is in. When a pass ends, that is one of an outer pass, or None."""
    return torch._C._current_autograd_node()


def after_backward_pass(callback: Callable[[], None]) -> None:
    """Has the running backward pass end by calling `callback`, unless it fails."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def clear_saved_tensors(node: Any) -> None:
    """Lets go of what a Function saved, before its `backward` has ended."""
    node.maybe_clear_saved_tensors()


def accumulate_gradients(
    outputs: Sequence[torch.Tensor], seeds: Sequence[torch.Tensor], retain_graph: bool
) -> None:
    """`torch.autograd.backward`, for seeds that are already checked."""
    torch.autograd.graph._engine_run_backward(
        tuple(outputs), tuple(seeds), retain_graph, False, (), True, True
    )


def vector_jacobian_product(
    outputs: Sequence[torch.autograd.graph.GradientEdge],
    seeds: Sequence[torch.Tensor],
    inputs: Sequence[torch.Tensor],
) -> Sequence[torch.Tensor | None]:
    """`torch.autograd.grad`, for checked seeds. It keeps the graph, and extends it in grad mode."""
    found = torch.autograd.graph._engine_run_backward(
        tuple(outputs), tuple(seeds), True, torch.is_grad_enabled(), tuple(inputs), True, False
    )
    # PyTorch has a kind of zero that owns no memory.
    return [None if each is None or each._is_zerotensor() else each for each in found]


def sparse_values(tensor: torch.Tensor) -> torch.Tensor:
    """A sparse tensor's stored elements, whether or not its rows are merged."""
    return tensor._values()


def sparse_rows(tensor: torch.Tensor) -> torch.Tensor:
    """The row that each of `sparse_values` belongs to."""
    return tensor._indices()[0]


def draw_gamma(shapes: torch.Tensor, generator: torch.Generator | None = None) -> torch.Tensor:
    """Samples of gamma distributions of rate 1, through which gradients reach `shapes`."""
    return torch._standard_gamma(shapes, generator)


@contextmanager
def deterministic_kernels() -> Iterator[None]:
    """Prefers them inside a block. The public switch would import PyTorch's compiler."""
    if torch.are_deterministic_algorithms_enabled():
        yield
        return
    # The setting is the process's, so another thread's kernel must not fail for it.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False, warn_only=False)


def extension_path() -> str:
    """The shared object through which PyTorch's OpenMP runtime can be found."""
    return torch._C.__file__


def mps_generator() -> torch.Generator:
    return torch.mps._get_default_mps_generator()


def stop_allocating_to_pool(device: torch.device, pool: Any) -> None:
    """What the end of a CUDA graph's capture leaves undone if it fails."""
    torch._C._cuda_endAllocateToPool(device.index, pool)


def drop_cublas_workspaces() -> None:
    """The next product on each stream allocates a new one."""
    torch._C._cuda_clearCublasWorkspaces()


class KernelInterceptor(TorchDispatchMode):
    """Inside a `with` block, `__torch_dispatch__` runs this thread's kernels."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # That would import PyTorch's compiler.


@functools.cache
def keep_dynamo_unloaded() -> None:
    """`meta` kernels ask Dynamo not to trace them, and import it to do so: 100 MB, and a second.

    Until something else imports it there is nobody to ask, so until then they are called directly.
    """

    def direct(function: Any, guarded: Any, *args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        vars(function).pop("__dynamo_disable", None)
        return guarded(*args, **kwargs)

    for guarded in gc.get_referrers(torch._disable_dynamo(direct).__code__):
        for cell in getattr(guarded, "__closure__", None) or ():
            code = getattr(function := cell.cell_contents, "__code__", None)
            if code is not None and "_prims_common" in code.co_filename:
                bypass = functools.partial(direct, function, guarded)
                vars(function).setdefault("__dynamo_disable", bypass)


def map_leaves(kind: type, function: Callable[[Any], Any], nest: Any) -> Any:
    """Applies `function` to each `kind` inside containers, those that libraries register too."""
    return torch.utils._pytree.tree_map_only(kind, function, nest)


def members_of(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """A module's own parameters, its buffers and its children."""
    return module._parameters, module._buffers, module._modules


def unsaved_buffers_of(module: torch.nn.Module) -> set[str]:
    return module._non_persistent_buffers_set


def next_node_number() -> int:
    """The number that this thread's next autograd node will have."""
    return torch.autograd._get_sequence_nr()


def node_number(node: Any) -> int:
    return node._sequence_nr()


def enable_amx() -> bool:
    """Asks the operating system for the matrix unit's registers, and says whether it agreed."""
    return torch.cpu._init_amx()


class CpuAllocator:
    """The C++ object that gives CPU tensors their memory, on x86-64 Linux.

    Raises `OSError` if another has replaced it, or it is not laid out as in the releases we know.
    """

    class Parts(NamedTuple):
        """Addresses, and the word that says a tensor's memory is the CPU's."""

        allocator: int
        allocate: int  # `(result, allocator, size)`, which fills `result` and returns it.
        deleter: int
        is_profiling: int
        device: int

    # Its table of methods starts with two words of type information and two destructors.
    _START, _ALLOCATE, _IS_SIMPLE, _RAW_DELETER, _TABLE_WORDS = 2, 4, 5, 6, 8

    def __init__(self) -> None:
        allocator = self._call(self._symbol("15GetCPUAllocatorEv"))
        methods = ctypes.c_int64.from_address(allocator).value
        start = methods - 8 * self._START
        self._table = list((ctypes.c_int64 * self._TABLE_WORDS).from_address(start))
        is_default = allocator == self._call(self._symbol("22GetDefaultCPUAllocatorEv"))
        is_simple = self._symbol("9Allocator18is_simple_data_ptrERKNS_7DataPtrE", "_ZNK3c10")
        if not is_default or self._table[self._IS_SIMPLE] != is_simple:
            raise OSError("PyTorch's CPU allocator is not the known one")
        allocate, sample = self._table[self._ALLOCATE], (ctypes.c_int64 * 16)()
        deleter = self._call(self._table[self._RAW_DELETER], allocator)
        self._call(allocate, ctypes.addressof(sample), allocator, 1)
        if sample[:5] != [*self.result(sample[0], deleter, sample[3]), 0]:
            raise OSError("PyTorch's CPU allocator gives an unknown kind of pointer")
        self._call(deleter, sample[0])
        is_profiling = self._symbol("22memoryProfilingEnabledEv")
        self.parts = self.Parts(allocator, allocate, deleter, is_profiling, sample[3])

    @staticmethod
    def result(data: Any, deleter: Any, device: Any) -> tuple[Any, ...]:
        """The words of a `DataPtr`."""
        return data, deleter, data, device

    def replace(self, allocate: int, raw_deleter: int, home: int) -> None:
        """Installs a twin with these two methods. It lies at `home`, which must never be freed."""
        table = list(self._table)
        table[self._ALLOCATE], table[self._RAW_DELETER] = allocate, raw_deleter
        twin = (ctypes.c_int64 * (1 + len(table))).from_address(home)
        twin[:] = [home + 8 * (1 + self._START), *table]
        self._call(self._symbol("15SetCPUAllocatorEPNS_9AllocatorEh"), home, 0)

    @staticmethod
    def _symbol(name: str, scope: str = "_ZN3c10") -> int:
        try:
            return ctypes.addressof(
                ctypes.c_char.in_dll(ctypes.CDLL(extension_path()), scope + name)
            )
        except ValueError as error:
            raise OSError(str(error)) from None

    @staticmethod
    def _call(function: int, *words: int) -> int:
        return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + len(words)))(function)(*words)


def input_dtype(node: Any, position: int) -> torch.dtype:
    """The dtype of the tensor whose gradient a node takes at this position."""
    return node._input_metadata[position].dtype


def saved_by_running_node(*names: str) -> list[Any]:
    """For a hook of a node of PyTorch's own: what that node saved, by its kernel's parameters."""
    return [getattr(running_node(), f"_saved_{name}") for name in names]
