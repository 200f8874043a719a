"""`paddle.pir`: the classes of the IR."""

from oarlock.ir import Block, Operation, Program, Value

__all__ = ["Block", "Operation", "Program", "Value"]
