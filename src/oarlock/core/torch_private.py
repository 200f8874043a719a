"""Every use of a PyTorch name that its releases do not promise to keep."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch


def version(tensor: torch.Tensor) -> int:
    """A counter that rises with each in-place write to the tensor or a view of it."""
    return tensor._version


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that autograd knows this one to be a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


def gradient_hook_count(tensor: torch.Tensor) -> int:
    return len(tensor._backward_hooks or ()) + len(tensor._post_accumulate_grad_hooks or ())


def keeps_graph() -> bool:
    """Whether the running backward pass was given `retain_graph`."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


def backward_pass() -> int:
    """A number for the running backward pass, which no other has."""
    return torch._C._current_graph_task_id()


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


def draw_gamma(shapes: torch.Tensor) -> torch.Tensor:
    """Samples of gamma distributions of rate 1, through which gradients reach `shapes`."""
    return torch._standard_gamma(shapes)


def extension_path() -> str:
    """The shared object through which PyTorch's OpenMP runtime can be found."""
    return torch._C.__file__


def mps_generator() -> torch.Generator:
    return torch.mps._get_default_mps_generator()


def map_leaves(kind: type, function: Callable[[Any], Any], nest: Any) -> Any:
    """Applies `function` to each `kind` inside containers, those that libraries register too."""
    return torch.utils._pytree.tree_map_only(kind, function, nest)


def members_of(
    module: torch.nn.Module,
) -> tuple[dict[str, Any], dict[str, Any], set[str], dict[str, Any]]:
    """A module's own parameters, its buffers, the buffers that are not saved, and its children."""
    return module._parameters, module._buffers, module._non_persistent_buffers_set, module._modules


def next_node_number() -> int:
    """The number that this thread's next autograd node will have."""
    return torch.autograd._get_sequence_nr()


def node_number(node: Any) -> int:
    return node._sequence_nr()


def enable_amx() -> bool:
    """Asks the operating system for the matrix unit's registers, and says whether it agreed."""
    return torch.cpu._init_amx()
