"""What the life cycle needs to know about a toolkit."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from compat.toolkits.life_cycle import LifeCycle


class Toolkit(ABC):
    """A checkout's scripts, as command lines: a script and its arguments, run in the checkout.

    A command may override only paths, sizes, epochs and downloads, and the option of its stage.
    Each `folder` is an empty one, for the command's output.
    """

    models: ClassVar[dict[str, str]]  # Each one's config, by its name.
    import_paths: tuple[Path, ...] = ()  # For scripts that expect the toolkit to be installed.

    def __init__(self, checkout: Path, data: Path):
        self.checkout, self.data = checkout, data

    @abstractmethod
    def write_data(self):
        """Fill `self.data` with small synthetic examples, the same each time."""

    @abstractmethod
    def train(self, model, folder, amp_level=None, to_static=False, processes=1):
        """One epoch of at least three steps, which leaves a checkpoint."""

    @abstractmethod
    def resume(self, model, folder, trained):
        """One more epoch, after the run whose folder is `trained`."""

    @abstractmethod
    def evaluate(self, model, folder, trained): ...

    @abstractmethod
    def export(self, model, folder, trained): ...

    @abstractmethod
    def predict(self, model, folder, exported): ...

    @abstractmethod
    def losses(self, log):
        """The loss of each step that a training run printed."""

    @abstractmethod
    def metrics(self, log):
        """The numbers that an evaluation printed, without its timings."""

    @abstractmethod
    def predictions(self, log, folder):
        """The numbers that the predictor script printed or saved, without its timings."""

    @classmethod
    def life_cycles(cls, checkout, root):
        toolkit = cls(checkout, root / "data")
        if not toolkit.data.exists():
            toolkit.data.mkdir(parents=True)
            toolkit.write_data()
        return [LifeCycle(toolkit, model, root / model) for model in cls.models]
