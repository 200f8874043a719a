# Written by tools/write_stubs.py from the op declarations. Run `make stubs`.
from oarlock.ops import add as add
from oarlock.ops import add_ as add_
from oarlock.ops import cast as cast
from oarlock.ops import clone as clone
from oarlock.ops import to_tensor as to_tensor
