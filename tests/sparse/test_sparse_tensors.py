"""`paddle.sparse`, against real Paddle, or against dense ops where Paddle needs a GPU."""

import copy

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import sparse
from oarlock.core.errors import OarlockWarning

UNARY = "sin tan asin atan sinh tanh asinh atanh square log1p abs neg expm1 deg2rad rad2deg isnan"
# `x` and `y` are in each format in turn.
EITHER = """
x; S.sqrt(S.abs(x)); S.pow(x, 3); S.cast(x, "int32", "float64"); S.multiply(x, 2.0); S.divide(x, 4)
S.add(x, y); S.subtract(x, y); S.multiply(x, y); S.divide(x.detach(), y); S.mask_as(dense, y)
S.transpose(x, [0, 2, 1]); S.transpose(x, [2, 0, 1]); S.reshape(x, [-1, 5])
S.sum(x, -1, keepdim=True)
S.slice(x, [1, 2], [1, -3], [9, 4]); F.relu(x); F.relu6(S.multiply(x, 9.0)); N.LeakyReLU(0.2)(x)
N.Softmax()(x); x.to_dense(); x.values(); x.detach().to_sparse_csr(); x.detach().to_sparse_coo(3)
[x.nnz(), x.is_sparse(), x.is_sparse_csr(), x.is_dense(), x.sparse_dim(), S.is_same_shape(x, dense)]
"""
# `grid` and `image` have dense channels.
COO = """
S.sum(x, 1); S.sum(x, keepdim=True); S.sum(image, 3); S.sum(image, 0); F.softmax(x, 1)
F.softmax(image)
S.add(image, T([1.0, 2, 3])); N.BatchNorm(3)(grid); F.max_pool3d(grid, 2)
N.MaxPool3D(3, 2, 1)(grid)
F.conv3d(grid, w, T([1.0, 2])); F.conv3d(grid, w, None, 2, 1)
F.conv3d(grid, w, None, 1, [1, 2, 0], [2, 1, 1])
F.subm_conv3d(grid, w); F.conv2d(image, w[0], None, 2, 1)
F.subm_conv2d(image, w[0, :1]); S.sparse_coo_tensor([[1, 0, 1], [0, 2, 0]], [1.0, 2, 3]).coalesce()
S.sparse_coo_tensor([[1, 0]], [[1, 2], [3, 4]], dtype="float64")
str(S.sparse_coo_tensor([[0, 1], [1, 2]], [1.0, 2]))
S.sparse_csr_tensor([0, 1, 2, 0, 0, 1], [1, 0, 2], [1.0, 2, 3], [2, 2, 3]).to_dense()
S.sparse_csr_tensor([0, 1, 2], [1, 0], [1.0, 2])
str(S.sparse_csr_tensor([0, 1], [1], [1.0], [1, 3]))
[[k, list(v.shape)] for k, v in N.SubmConv3D(3, 4, [1, 3, 5]).state_dict().items()]
"""


def listed(table):
    return [each.strip() for each in table.strip().replace("\n", ";").split(";")]


def evaluate(paddle, source, is_csr):
    """The result's parts, and the gradients."""
    rng = np.random.default_rng(0)

    def drawn(*shape, channels=()):
        kept = rng.random((*shape, *[1] * len(channels))) < 0.4
        values = np.float32(rng.uniform(-0.9, 0.9, (*shape, *channels)) * kept)
        return paddle.to_tensor(values, stop_gradient=False)

    leaves = {"dense": drawn(2, 4, 5), "w": drawn(3, 3, 3, 3, 2)}
    for name in "xy":
        whole = drawn(2, 4, 5).detach()
        leaves[name] = whole.to_sparse_csr() if is_csr else whole.to_sparse_coo(3)
    leaves["grid"] = drawn(2, 5, 4, 6, channels=[3]).detach().to_sparse_coo(4)
    leaves["image"] = drawn(2, 5, 6, channels=[3]).detach().to_sparse_coo(3)
    for each in leaves.values():
        each.stop_gradient = False
    S = paddle.sparse
    result = eval(source, {"S": S, "N": S.nn, "F": S.nn.functional, "T": paddle.to_tensor} | leaves)
    if not isinstance(result, paddle.Tensor):
        return result
    parts = [list(result.shape), result]
    if result.is_sparse():
        is_coo = result.is_sparse_coo()
        places = [result.indices()] if is_coo else [result.crows(), result.cols()]
        # A convolution's indices are int32 in Paddle.
        parts[1:] = [[each.tolist() for each in places], result.values()]
    # Paddle has no gradient of a CSR tensor's values, and a wrong one of a difference.
    is_compared = not (is_csr or "detach" in source or "subtract" in source)
    if is_compared and not result.stop_gradient:
        (parts[-1] * 2).sin().sum().backward()
        parts += [
            each.grad.to_dense() if each.grad.is_sparse() else each.grad
            for each in leaves.values()
            if each.grad is not None
        ]
    return parts


@pytest.mark.parametrize(
    ("source", "is_csr"),
    [(each, is_csr) for each in listed(EITHER) for is_csr in (False, True)]
    + [(each, False) for each in [*listed(COO), *(f"S.{name}(x)" for name in UNARY.split())]],
)
def test_it_is_paddles(same_as_paddle, source, is_csr):
    same_as_paddle(evaluate, source, is_csr, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("stops", [True, False])
def test_the_given_values_are_the_tensors_own(same_as_paddle, stops):
    def run(paddle, stops):
        values = paddle.to_tensor([1.0, 2], stop_gradient=not stops)
        x = paddle.sparse.sparse_coo_tensor([[0, 2]], values, stop_gradient=stops)
        (x.to_dense() * paddle.to_tensor([3.0, 4, 5], stop_gradient=False)).sum().backward()
        return [x.stop_gradient, values.stop_gradient, values.grad]

    same_as_paddle(run, stops)


def nonzero(x):
    return (x != 0).astype(x.dtype)


def thinned(*shape):
    whole = paddle.randn(shape, "float64") * paddle.randint(0, 2, shape).astype("float64")
    whole.stop_gradient = False
    return whole


@pytest.mark.parametrize("batch", [(), (2,)], ids=str)
@pytest.mark.parametrize("is_csr", [False, True])
def test_products_and_differences_are_the_dense_ones(batch, is_csr):
    def thin(x):
        return x.to_sparse_csr() if is_csr else x.to_sparse_coo(x.ndim)

    def held(x):
        return x * nonzero(x)

    a, b, c = thinned(*batch, 4, 5), thinned(*batch, 5, 3), thinned(*batch, 4, 3)
    pairs = [
        (sparse.matmul(thin(a), b), held(a) @ b),
        (sparse.matmul(thin(a), thin(b)).to_dense(), held(a) @ held(b)),
        (sparse.masked_matmul(a, b, thin(c)).to_dense(), (a @ b) * nonzero(c)),
        (
            sparse.subtract(thin(a), thin(a.flip(-1) * b.sum())).to_dense(),
            held(a) - held(a).flip(-1) * b.sum(),
        ),
        (sparse.addmm(c, thin(a), b, 2.0, 3.0), 2 * c + 3 * held(a) @ b),
        (sparse.addmm(*map(thin, (c, a, b)), 2.0).to_dense(), 2 * held(c) + held(a) @ held(b)),
    ]
    if not batch:
        pairs.append((sparse.mv(thin(a), b[:, 0]), held(a) @ b[:, 0]))
    for pair in pairs:
        found = []
        for y in pair:
            first = paddle.grad([y.sin()], [a, b], create_graph=True)
            found.append([y, *first, *paddle.grad([first[0].square()], [a, b], retain_graph=True)])
        for ours, theirs in zip(*found, strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-10)


def test_a_half_product_of_two_sparse_matrices_is_rounded_once():
    x, y = (
        paddle.to_tensor(each, "float16").to_sparse_csr()
        for each in ([[300, 300]], [[301], [-300]])
    )
    product = sparse.matmul(x, y)
    assert (product.values().tolist(), product.dtype) == ([300], paddle.float16)


def test_attention_is_the_dense_one_with_a_mask():
    q, k, v = (thinned(2, 3, 6, 4) for _ in range(3))
    allowed = ((paddle.rand([6, 6, 6]) < 0.5) | (paddle.arange(6) == 0)).astype("float64")
    padding, causal = paddle.to_tensor([[1.0] * 6, [1.0] * 4 + [0] * 2]), paddle.ones([6, 6]).tril()
    found = sparse.nn.functional.attention(q, k, v, allowed.to_sparse_csr(), padding, causal)
    mask = allowed.reshape([2, 3, 6, 6]) * padding[:, None, None] * causal
    expected = F.softmax(q @ k.mT / 2 + mask.log()) @ v
    for ours, theirs in zip(
        *([y, *paddle.grad([y.sin()], [q, k, v])] for y in (found, expected)), strict=True
    ):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-10)


@pytest.mark.parametrize(("width", "dilation"), [(3, 2), (2, 1)])
def test_a_submanifold_convolution_is_the_dense_one_at_its_places(width, dilation):
    x, weight = thinned(2, 6, 7, 1), paddle.randn([width, width, 1, 3], "float64")
    found = sparse.nn.functional.subm_conv2d(x.to_sparse_coo(3), weight, dilation=dilation)
    options = None, 1, width // 2 * dilation, dilation, 1, "NHWC"
    expected = F.conv2d(x, weight.transpose([3, 2, 0, 1]), *options)[:, :6, :7] * nonzero(x)
    np.testing.assert_allclose(found.to_dense().numpy(), expected.numpy(), atol=1e-12)


def test_nothing_huge_turns_dense():
    size, count = 1_000_000, 2000
    places = np.stack([np.arange(count) * 499, np.arange(count) * 7])
    x = sparse.sparse_coo_tensor(
        places, np.ones(count, "float32"), [size, size], stop_gradient=False
    )
    y = sparse.add(x, sparse.matmul(x, sparse.transpose(x, [1, 0]))).to_sparse_csr()
    vector = paddle.ones([size])
    total = sparse.mv(sparse.nn.functional.softmax(y), vector).sum() + sparse.mv(x, vector).sum()
    total.backward()
    assert float(total) == pytest.approx(2 * count) and sparse.sum(x, 0).nnz() == count
    np.testing.assert_allclose(x.grad.values().numpy(), 1, atol=1e-6)
    with pytest.raises(ValueError, match="an entry in each of its 1000000000000 cells"):
        sparse.divide(x, x)

    cloud = sparse.sparse_coo_tensor([[0], [5], [5], [5]], [[1.0]], [1, *[100_000] * 3, 1])
    assert sparse.nn.Conv3D(1, 2, 3)(cloud).nnz() == 27


def test_a_network_trains_in_half_and_with_no_entries():
    nn = sparse.nn
    net = paddle.nn.Sequential(
        nn.SubmConv3D(2, 4, 3), nn.BatchNorm(4), nn.ReLU(), nn.Conv3D(4, 1, 2)
    )
    net = nn.SyncBatchNorm.convert_sync_batchnorm(net)
    assert type(net[1]) is nn.SyncBatchNorm
    x = (
        paddle.randn([1, 6, 6, 6, 2]) * (paddle.rand([1, 6, 6, 6, 1]) < 0.2).astype("float32")
    ).to_sparse_coo(4)
    optimizer, losses = paddle.optimizer.Adam(0.03, parameters=net.parameters()), []
    for _ in range(8):
        with paddle.amp.auto_cast(dtype="bfloat16"):
            y = net(x)
        losses.append((y.values().astype("float32") - 1).square().mean())
        losses[-1].backward()
        optimizer.step()
        optimizer.clear_grad()
    assert y.dtype == paddle.bfloat16 and losses[-1] < losses[0] / 2
    net.eval()
    assert net(paddle.zeros(x.shape).to_sparse_coo(4)).nnz() == 0


def test_a_capture_falls_back_and_a_copy_is_its_own():
    x = paddle.eye(3)
    with pytest.warns(OarlockWarning, match="paddle.sparse"):
        y = paddle.jit.to_static(lambda x: sparse.matmul(x.to_sparse_coo(2), x * 2))(x)
    assert y.tolist() == (x * 2).tolist()
    thin = x.to_sparse_coo(2)
    copy.deepcopy(thin).values().zero_()
    assert thin.numpy().tolist() == x.tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sparse.sparse_coo_tensor([[0, 3]], [1.0, 2], [3]), r"at least \[4\]"),
        (lambda: sparse.sparse_coo_tensor([[0, -1]], [1.0, 2]), "negative"),
        (lambda: sparse.sparse_coo_tensor([[0]], [1.0, 2]), "1 places"),
        (lambda: sparse.sparse_csr_tensor([0, 2, 1], [0], [1.0], [2, 2]), "must rise"),
        (lambda: paddle.exp(paddle.eye(2).to_sparse_csr()), "use paddle.sparse"),
        (lambda: sparse.cast(sparse.sparse_coo_tensor([[200]], [1.0]), "int8"), "reach 200"),
        (lambda: sparse.cast(paddle.ones([12, 12]).to_sparse_csr(), "int8"), "reach 144"),
        (lambda: sparse.sin(paddle.eye(2)), "must be a sparse tensor"),
        (lambda: paddle.eye(2).values(), "is for sparse tensors"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("row", [[], [2]])
def test_half_entries_at_one_place_are_summed_in_float32(half, row):
    x = sparse.sparse_coo_tensor([[0] * 4096], paddle.ones([4096, *row], half), [1, *row])
    for total in (x.to_dense(), x.coalesce().values()):
        assert set(total.flatten().tolist()) == {4096}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("is_csr", [False, True])
def test_a_saved_tensor_stays_sparse(is_csr, dtype, tmp_path):
    values = paddle.to_tensor([1.0, 0.0, 3.0], dtype)
    x = sparse.sparse_coo_tensor([[0, 1, 1], [5, 0, 10**9]], values, [1000, 2 * 10**9])
    x = x.to_sparse_csr() if is_csr else x
    paddle.save({"weight": values, "edges": x}, tmp_path / "state")
    found = paddle.load(tmp_path / "state")
    assert found["weight"].tolist() == found["edges"].values().tolist() == [1, 0, 3]
    assert repr(found["edges"]) == repr(x)


def test_a_saved_tensor_whose_indices_do_not_fit_is_refused(tmp_path):
    parts = [paddle.to_tensor([[0, 3]]), paddle.ones([2]), [3], False]
    paddle.save({"oarlock sparse v1": parts}, tmp_path / "edges")
    with pytest.raises(ValueError, match=r"edges: .* do not fit together"):
        paddle.load(tmp_path / "edges")
