import itertools
import math

import pytest
import torch

from oarlock.kernels.clipping import clip_factors, plain_clip_factors


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("passes_nan", [False, True])
def test_the_host_and_the_device_forms_agree(together, passes_nan):
    values = (0.0, 0.5, 3.0, 1e30, math.inf, math.nan)
    for first, second, limit in itertools.product(values, values, (0.0, 1.0, math.inf)):
        arguments = (torch.tensor([first, 7, second]), limit, [True, False, True])
        ours = clip_factors(*arguments, together, passes_nan)
        twin = plain_clip_factors(*arguments, together, passes_nan)
        torch.testing.assert_close(ours, twin, rtol=1e-6, atol=0, equal_nan=True)
