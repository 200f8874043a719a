"""What a report says is wrong."""

from __future__ import annotations

import enum
import os
from dataclasses import dataclass

from oarlock.amp.plans.sites import placed
from oarlock.diagnosis.tracing import OpCall, Where


class Kind(enum.StrEnum):
    """How a finding goes wrong. Each compares equal to its value, a string."""

    FORWARD_OVERFLOW = "forward_overflow"
    GRADIENT_OVERFLOW = "gradient_overflow"
    GRADIENT_UNDERFLOW = "gradient_underflow"
    PRECISION_LOSS = "precision_loss"
    FLOAT8_UNDERFLOW = "float8_underflow"
    FLOAT8_ROUNDING = "float8_rounding"
    NON_FINITE_IN_FLOAT32 = "non_finite_in_float32"

    @property
    def heading(self) -> str:
        special = {"precision_loss": "Loss of precision", "non_finite_in_float32": "Not finite"}
        return special.get(self.value, self.value.replace("_", " ").capitalize())

    @property
    def is_in_backward(self) -> bool:
        return self in (Kind.GRADIENT_OVERFLOW, Kind.GRADIENT_UNDERFLOW)

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Finding:
    """One cause. `layer` is a dotted path: `''` for the model itself, and None outside it.

    `other_layers` are those in which the same line goes wrong in the same way.
    """

    kind: Kind
    op: str
    layer: str | None
    file: str
    line: int
    code: str | None
    explanation: str
    other_layers: tuple[str | None, ...] = ()

    @staticmethod
    def at(step: OpCall, kind: Kind, explanation: str) -> Finding:
        return Finding(kind, *step.where, step.statement, explanation)

    @property
    def where(self) -> Where:
        return Where(self.op, self.layer, self.file, self.line)

    @property
    def location(self) -> str:
        """`file:line`, relative to the working folder if the file is inside it."""
        return f"{self.file.removeprefix(os.getcwd() + os.sep)}:{self.line}"

    @property
    def title(self) -> str:
        """Such as "Forward overflow at exp, in layer head"."""
        count = len(self.other_layers)
        others = f" and {count} more layer{'s' * (count > 1)}" if count else ""
        return f"{self.kind.heading} at {self.op}, {placed(self.layer)}{others}"
