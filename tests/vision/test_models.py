import numpy as np
import pytest

import oarlock as paddle
from oarlock.core.errors import OarlockWarning


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        ("LeNet()", [2, 1, 28, 28]),
        ("resnet18(num_classes=3)", [1, 3, 40, 40]),
        ("ResNet(models.resnet.BottleneckBlock, 18, 4, 0, False, 8)", [1, 3, 40, 40]),
    ],
)
def test_a_model_takes_paddles_weights_and_gives_its_result(model, shape, same_as_paddle, tmp_path):
    def run(paddle, source, shape, file):
        import os

        model = eval(f"models.{source}", {"models": paddle.vision.models})
        if not os.path.exists(file):
            paddle.save(model.state_dict(), file)
        model.set_state_dict(paddle.load(file))
        model.eval()
        x = paddle.to_tensor(np.random.default_rng(0).standard_normal(shape, np.float32))
        return [list(model.state_dict()), model(x)]

    same_as_paddle(run, model, shape, str(tmp_path / "weights"), rtol=1e-3, atol=1e-3)


def test_pretrained_weights_come_from_the_cache_and_spare_a_new_head(tmp_path, monkeypatch):
    monkeypatch.setattr("oarlock.utils.download.WEIGHTS_HOME", str(tmp_path))
    monkeypatch.setattr("oarlock.utils.download._download", None)
    saved = paddle.vision.resnet18()
    paddle.save(saved.state_dict(), tmp_path / "resnet18.pdparams")
    with pytest.warns(OarlockWarning, match="fc.weight"):
        model = paddle.vision.models.resnet18(pretrained=True, num_classes=2)
    assert model.conv1.weight.equal_all(saved.conv1.weight) and model.fc.bias.shape == [2]
