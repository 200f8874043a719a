"""What a GPU does to a finished trace. Memory and launches are dear there, arithmetic cheap."""

from oarlock.backends.triton.rewrites.gradients import spare_gradients
from oarlock.backends.triton.rewrites.inlining import inline, part_readers
from oarlock.backends.triton.rewrites.merging import merge_neighbours

REWRITES = (merge_neighbours, part_readers, inline, merge_neighbours, spare_gradients)
