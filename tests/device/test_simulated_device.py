"""The simulated device refuses what a real one would, or the tests on it would show nothing."""

import pytest
import torch

import oarlock as paddle
from support.simulated_device import simulated_device


def test_it_refuses_what_a_gpu_would():
    with simulated_device():
        x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        (x * x).sum().backward()
        for data in (x.to_torch().detach() * 2, paddle.ones([2]).to_torch()):
            assert not data.is_cpu and data.cpu().is_cpu
            with pytest.raises(RuntimeError, match="same device"):
                data + torch.arange(2)
            with pytest.raises(TypeError, match="array"):
                data.numpy()
        assert x.grad.place == x.place != x.cpu().place and x.grad.numpy().tolist() == [2, 4]
        assert (x + x.cpu()).place == x.place
