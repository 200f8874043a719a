"""The best path through a linear-chain CRF."""

from __future__ import annotations

from oarlock import nn, ops
from oarlock.core.tensor import Tensor

__all__ = ["ViterbiDecoder", "viterbi_decode"]


def viterbi_decode(
    potentials: Tensor,
    transition_params: Tensor,
    lengths: Tensor,
    include_bos_eos_tag: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The best score and tags for each sequence of [batch, time, tags] potentials.

    The tags are padded with zeros to the longest length. With `include_bos_eos_tag`, the last row
    of `transition_params` scores the first tag, and the row before it the last tag.
    """
    scores, tags = ops.viterbi_decode(potentials, transition_params, lengths, include_bos_eos_tag)
    return scores, tags[:, : lengths.max()]


class ViterbiDecoder(nn.Layer):
    """`viterbi_decode`, with its transitions."""

    def __init__(
        self, transitions: Tensor, include_bos_eos_tag: bool = True, name: str | None = None
    ) -> None:
        super().__init__()
        self.transitions = transitions
        self.include_bos_eos_tag = include_bos_eos_tag

    def forward(self, potentials: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return viterbi_decode(potentials, self.transitions, lengths, self.include_bos_eos_tag)
