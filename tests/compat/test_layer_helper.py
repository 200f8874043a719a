"""Ops that are added by their names in `.pdmodel` files, against the functions that do the same."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock.base.layer_helper import LayerHelper
from support.capturing import assert_alike, captured, check, tensor
from support.graphs import building

BOXES = np.float32([[0, 0, 9, 9], [0, 0, 300, 200], [5, 5, 40, 60], [1, 1, 500, 900]])


def added(name, inputs, attrs, dtype="float32"):
    helper = LayerHelper(name, **inputs)
    out = helper.create_variable_for_type_inference(dtype)
    helper.append_op(type=name, inputs=inputs, outputs={"Out": out}, attrs=attrs)
    return out


def by_helper(x):
    scaled = added("scale", {"X": x}, {"scale": 2.0, "bias": 1.0})
    turned = added("transpose2", {"X": [scaled]}, {"axis": (1, 0)})
    product = added("matmul_v2", {"X": x, "Y": added("assign", {"X": turned}, {})}, {})
    return added("cast", {"X": product}, {"in_dtype": x.dtype, "out_dtype": paddle.float64})


def test_results_and_gradients_in_each_mode():
    def make():
        x = tensor(BOXES / 100, trains=True)
        return [x], [x]

    check(by_helper, make)
    wanted = BOXES @ (2 * BOXES + 1).T.astype("float64")
    assert_alike(by_helper(tensor(BOXES)), tensor(wanted, dtype="float64"))
    with building() as graph:
        np.testing.assert_allclose(graph.run(by_helper(graph.input(BOXES, "x")))[0], wanted)


def levels_of(boxes, counts):
    helper = paddle.common_ops_import.LayerHelper("distribute_fpn_proposals", input=boxes)
    levels = [helper.create_variable_for_type_inference(helper.input_dtype()) for _ in range(3)]
    order = helper.create_variable_for_type_inference("int32")
    helper.append_op(
        "distribute_fpn_proposals",
        {"FpnRois": helper.input(), "RoisNum": counts},
        {"MultiFpnRois": levels, "RestoreIndex": order, "MultiLevelRoIsNum": None},
        {"min_level": 2, "max_level": 4, "refer_level": 4, "refer_scale": 224},
    )
    order.stop_gradient = True
    return [levels, order]


@pytest.mark.parametrize("function", [levels_of, captured(levels_of)])
def test_an_op_with_lists_of_results(function):
    boxes, counts = tensor(BOXES), tensor([4], dtype="int32")
    wanted = paddle.vision.ops.distribute_fpn_proposals(boxes, 2, 4, 4, 224, True, counts)
    assert_alike(function(boxes, counts), list(wanted[:2]))


def test_a_seed_gives_the_same_normal_samples():
    attrs = {"shape": [4000], "mean": 1.0, "std": 3.0, "seed": 7, "dtype": 5}
    first, second = (added("gaussian_random", {}, attrs).numpy() for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose([first.mean(), first.std()], [1, 3], atol=0.15)


def test_what_is_not_known_is_named():
    with pytest.raises(NotImplementedError, match="no op named 'frobnicate'"):
        added("frobnicate", {}, {})
    with pytest.raises(ValueError, match="scale with twist=3"):
        added("scale", {"X": tensor(BOXES)}, {"twist": 3})
