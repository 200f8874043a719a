"""The ground floor: tensors, dtypes, places, and the door that every op call goes through."""

import time

IMPORTED_NS = time.time_ns()
