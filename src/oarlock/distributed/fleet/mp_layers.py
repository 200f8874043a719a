"""Layers whose weights are cut among the ranks of a group, by default `fleet`'s model group."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from oarlock.core.dispatch import casting
from oarlock.core.dtypes import get_default_dtype
from oarlock.core.errors import checked_integer
from oarlock.core.parameter import Parameter
from oarlock.core.processes import Group
from oarlock.core.spread import mark_cut, mark_replicated
from oarlock.core.tensor import Tensor
from oarlock.distributed.fleet import mp_ops
from oarlock.distributed.fleet.base import topology
from oarlock.distributed.fleet.trackers import RNG_STATE_TRACKER
from oarlock.nn import Layer, functional
from oarlock.nn.parameters import AttrLike

__all__ = [
    "ColumnParallelLinear",
    "ParallelCrossEntropy",
    "RowParallelLinear",
    "VocabParallelEmbedding",
]


class _ParallelLayer(Layer):
    def __init__(self, mp_group: Group | None, name: str | None) -> None:
        super().__init__(dtype=get_default_dtype())
        self.model_parallel_group = group = topology.model_group(mp_group)
        self.world_size, self.rank, self.is_mp = group.nranks, group.rank, group.nranks > 1
        self._name = name

    def _share_of(self, name: str, size: int) -> int:
        if checked_integer(name, size, at_least=1) % self.world_size:
            raise ValueError(
                f"{name} is {size}, which {self.world_size} ranks cannot share equally"
            )
        return size // self.world_size

    def _new_part(self, shape: list[int], axis: int, attr: AttrLike, is_bias: bool = False) -> Any:
        """Its first values come from the tracker's stream, or the ranks' parts would be equal."""
        with RNG_STATE_TRACKER.rng_state() if self.is_mp else nullcontext():
            part: Parameter | None = self.create_parameter(shape, attr, is_bias=is_bias)
        if part is not None and self.is_mp:
            mark_cut(part, axis, self.model_parallel_group)
            part.is_distributed, part.split_axis = True, axis  # type: ignore[attr-defined]
        return part


class VocabParallelEmbedding(_ParallelLayer):
    """An `Embedding` of which each rank has a run of rows. All get the whole result."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        weight_attr: AttrLike = None,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group, name)
        rows = self._share_of("num_embeddings", num_embeddings)
        self.num_embeddings = self.origin_num_embeddings = num_embeddings
        self.vocab_start_index = self.rank * rows
        self._size, self._weight_attr = [rows, embedding_dim], weight_attr
        self.weight = self._new_part(self._size, 0, weight_attr)

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_mp:
            return functional.embedding(x, self.weight)
        own = mp_ops._c_lookup_table(self.weight, x, self.vocab_start_index, self.num_embeddings)
        return mp_ops._mp_allreduce(own, group=self.model_parallel_group)


class _ParallelLinear(_ParallelLayer):
    # Subclasses in model libraries read these.
    linear = staticmethod(functional.linear)
    mp_async_allreduce = mp_skip_c_identity = mp_fused_linear_param_grad_add = False

    in_features: int
    out_features: int

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, ranks={self.world_size}"


class CutByColumns(_ParallelLinear):
    """Libraries tell the two kinds of this by `isinstance`, so neither derives from the other."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        has_bias: bool | None = None,
        gather_output: bool = True,
        fuse_matmul_bias: bool = False,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group, name)
        self.in_features, self.out_features = in_features, out_features
        self.gather_output, self.fuse_matmul_bias = gather_output, fuse_matmul_bias
        self.output_size_per_partition = columns = self._share_of("out_features", out_features)
        self._weight_attr = weight_attr
        self.weight = self._new_part([in_features, columns], 1, weight_attr)
        self.bias = self._new_part([columns], 0, None, is_bias=True) if has_bias else None


class ColumnParallelLinear(CutByColumns):
    """A `Linear` of which each rank has a run of columns. Every rank must give it the same input.

    With `gather_output` each gets the whole result, and without it its own columns.
    """

    def forward(self, x: Tensor) -> Tensor:
        group = self.model_parallel_group
        own = self.linear(mp_ops._c_identity(x, group), self.weight, self.bias)
        return mp_ops._c_concat(own, group) if self.gather_output else own


class CutByRows(_ParallelLinear):
    """Its two kinds differ in how much of the sum of the ranks' products each rank gets."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        has_bias: bool = True,
        input_is_parallel: bool = False,
        fuse_matmul_bias: bool = False,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group, name)
        self.in_features, self.out_features = in_features, out_features
        self.input_is_parallel, self.fuse_matmul_bias = input_is_parallel, fuse_matmul_bias
        self.input_size_per_partition = rows = self._share_of("in_features", in_features)
        self._weight_attr = weight_attr
        self.weight = self._new_part([rows, out_features], 0, weight_attr)
        self.bias = self.create_parameter([out_features], is_bias=True) if has_bias else None
        if self.bias is not None and self.is_mp:
            mark_replicated(self.bias, self.model_parallel_group)

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_mp:
            return self.linear(x, self.weight, self.bias)
        own = x if self.input_is_parallel else mp_ops._c_split(x, self.model_parallel_group)
        total = self._summed(self.linear(own, self.weight))
        with casting(None):  # The result has the dtype that a `Linear`'s would.
            return total if self.bias is None else total + self.bias.astype(total.dtype)

    def _summed(self, term: Tensor) -> Tensor:
        raise NotImplementedError


class RowParallelLinear(CutByRows):
    """A `Linear` of which each rank has a run of rows, and all the bias. All get the whole result.

    With `input_is_parallel` each is given its own columns of the input, and without it all of them.
    """

    def _summed(self, term: Tensor) -> Tensor:
        return mp_ops._mp_allreduce(term, group=self.model_parallel_group)


class ParallelCrossEntropy(_ParallelLayer):
    """Each row's loss, with a last axis of 1, from each rank's run of the classes' logits."""

    def __init__(
        self, mp_group: Group | None = None, name: str | None = None, ignore_index: int = -100
    ) -> None:
        super().__init__(mp_group, name)
        self.name, self.ignore_index = name, ignore_index

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return mp_ops._c_softmax_with_cross_entropy(
            input, label, self.model_parallel_group, ignore_index=self.ignore_index
        )


def split(
    x: Tensor,
    size: Sequence[int],
    operation: str,
    axis: int = 0,
    num_partitions: int = 1,
    gather_out: bool = True,
    weight_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    name: str | None = None,
) -> Tensor:
    """Applies a new 'linear' or 'embedding' layer, whose weight of `size` is cut along `axis`.

    It is for static graphs, as each call makes parameters. `num_partitions` is 1 or the
    `mp_degree`. Without `gather_out`, a rank gets its own columns, or its own term of the sum.
    """
    if (operation, axis) not in (("linear", 0), ("linear", 1), ("embedding", 0)) or len(size) != 2:
        raise ValueError(
            "split takes a 'linear' weight along axis 0 or 1, or an 'embedding' along axis 0, and "
            f"two sizes: got {operation!r}, axis {axis} and {size}"
        )
    group = _group_of(num_partitions)
    if operation == "embedding":
        return VocabParallelEmbedding(size[0], size[1], weight_attr, group)(x)
    if axis == 1:
        columns = ColumnParallelLinear(
            size[0], size[1], weight_attr, False, gather_out, False, group
        )
        columns.bias = columns._new_part([size[1] // num_partitions], 0, bias_attr, is_bias=True)
        return columns(x)
    rows = RowParallelLinear(
        size[0], size[1], weight_attr, False, x.shape[-1] != size[0], False, group
    )
    if not gather_out:
        return rows.linear(x if rows.input_is_parallel else mp_ops._c_split(x, group), rows.weight)
    rows.bias = rows.create_parameter([size[1]], bias_attr, is_bias=True)
    return rows(x)


def _group_of(num_partitions: int) -> Group:
    group = topology.model_group()
    if num_partitions == group.nranks:
        return group
    if num_partitions != 1 or (arrangement := topology.current()) is None:
        raise ValueError(f"num_partitions is {num_partitions}, but mp_degree is {group.nranks}")
    return arrangement.get_pipe_parallel_group()  # It has this rank alone.
