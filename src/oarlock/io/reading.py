"""Reading one batch, in whichever process does that."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from oarlock.io.samplers import in_batches


@dataclass(frozen=True)
class Reader:
    """`batch_size` and `drop_last` matter to a stream only: otherwise a sampler has them."""

    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    batch_size: int | None
    drop_last: bool

    def read(self, key: Any) -> Any:
        """The batch for what a sampler yielded."""
        try:
            if self.is_batched:
                return self.collate([self.dataset[index] for index in key])
            return self.collate(self.dataset[key])
        except StopIteration as error:
            # It would pass for the end of the epoch.
            raise RuntimeError(f"reading the samples {key} raised StopIteration") from error

    def stream(self) -> Iterator[Any]:
        """The batches of an iterable dataset."""
        items = self.dataset
        if self.batch_size is not None:
            items = in_batches(items, self.batch_size, self.drop_last)
        for each in items:
            yield self.collate(each)
