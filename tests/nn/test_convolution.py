import pytest

from oarlock.core.errors import OarlockWarning


def test_same_padding_turns_dilation_off_as_in_paddle_but_says_so(same_as_paddle):
    def convolved(paddle):
        x, weight = (
            paddle.arange(36.0).reshape([1, 1, 6, 6]),
            paddle.arange(9.0).reshape([1, 1, 3, 3]),
        )
        return paddle.nn.functional.conv2d(x, weight, padding="SAME", dilation=2)

    with pytest.warns(OarlockWarning, match="turns dilation off"):
        same_as_paddle(convolved)
