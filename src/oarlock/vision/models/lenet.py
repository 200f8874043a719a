"""LeNet, for 28 x 28 grey images."""

from __future__ import annotations

from oarlock import nn
from oarlock.core.tensor import Tensor


class LeNet(nn.Layer):
    """Gives logits or, with `num_classes=0`, features."""

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.features = nn.Sequential(
            *(nn.Conv2D(1, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2D(2, 2)),
            *(nn.Conv2D(6, 16, 5), nn.ReLU(), nn.MaxPool2D(2, 2)),
        )
        if num_classes > 0:
            sizes = ((400, 120), (120, 84), (84, num_classes))
            self.fc = nn.Sequential(*(nn.Linear(*each) for each in sizes))

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.features(inputs)
        return self.fc(features.flatten(1)) if self.num_classes > 0 else features
