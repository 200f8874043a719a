"""The graph IR: typed SSA values, operations, blocks and programs.

Every value is immutable. An op that writes to a tensor takes its old version and gives a new one,
so dependence alone orders everything, and passes need no alias analysis. The executor then finds
where the write can really be done in place.
"""

from oarlock.ir.block import Block
from oarlock.ir.operation import Operation
from oarlock.ir.program import Program
from oarlock.ir.types import TensorType
from oarlock.ir.value import Value

__all__ = ["Block", "Operation", "Program", "TensorType", "Value"]
