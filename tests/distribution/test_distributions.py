"""Densities against real Paddle, and samples against the densities' own moments."""

import math
from functools import partial

import numpy as np
import pytest

import oarlock as paddle
from oarlock import distribution as D
from support.graphs import building

# `a` and `b` are positive, `u` is within (0, 1), and all have the shape [2, 3].
# Each distribution: a value to evaluate it at, and what Paddle has besides `log_prob`.
ALL = "mean variance entropy kl"
DISTRIBUTIONS = {
    "Normal(a, b)": ("u", ALL),
    "Normal(a, b[0])": ("u", "entropy kl"),
    "Normal(0.5, 2.0)": ("u", ALL),
    "Uniform(-a, b + 1)": ("u", "entropy"),
    "Laplace(a, b)": ("u", f"{ALL} cdf icdf"),
    "Cauchy(a, b)": ("u", "entropy kl cdf"),
    "Gumbel(a, b)": ("u", "mean variance entropy cdf"),
    "StudentT(a + 6, u, b)": ("u", "mean variance entropy"),
    "LogNormal(a, b / 4)": ("u", ALL),
    "MultivariateNormal(a, b.T @ b + paddle.eye(3))": ("u", ALL),
    "Gamma(a, b)": ("u", ALL),
    "Chi2(a + 1)": ("u", "mean variance entropy"),
    "Exponential(a)": ("u", f"{ALL} cdf icdf"),
    "Beta(a, b)": ("u", ALL),
    "Dirichlet(a)": ("u / u.sum(-1, keepdim=True)", ALL),
    "Categorical(a)": ("paddle.to_tensor([[2], [0]])", "entropy kl"),
    "Categorical(b)": ("paddle.to_tensor([2, 0])", "entropy"),
    "Categorical(a[0])": ("paddle.to_tensor([[2, 0]])", "entropy kl"),
    "Bernoulli(u)": ("u.detach().round()", f"{ALL} cdf"),
    "Binomial(5, u)": ("(4 * u).detach().round()", ALL),
    "Multinomial(4, a)": ("paddle.to_tensor([1.0, 0, 3])", "mean variance entropy"),
    "Poisson(a)": ("(4 * u).detach().round()", ALL),
    "Independent(D.Normal(a, b), 1)": ("u", "mean variance entropy"),
    "TanhTransform()(D.AffineTransform(a / 9, b + 1))(D.Normal(a, b))": ("u", ""),
    "SigmoidTransform()(D.PowerTransform(b))(D.Normal(a, b))": ("u", ""),
}
ARRAYS = {
    name: np.random.default_rng(seed).uniform(*bounds, (2, 3)).astype("float32")
    for seed, (name, bounds) in enumerate({"a": (0.6, 2), "b": (0.6, 2), "u": (0.1, 0.9)}.items())
}


def measure(paddle, source, value, quantities, arrays, tensor=None):
    """The quantities, then the gradients of their sum. This also runs under real Paddle."""
    inputs = {name: (tensor or paddle.to_tensor)(array) for name, array in arrays.items()}
    for each in inputs.values():
        each.stop_gradient = False
    scope = {"paddle": paddle, "D": paddle.distribution}
    p, value = (eval(text, scope | inputs) for text in (f"D.{source}", value))
    q = eval(f"D.{source}", scope | {name: each.flip(1) for name, each in inputs.items()})
    ways = {
        "mean": lambda: p.mean,
        "variance": lambda: p.variance,
        "entropy": p.entropy,
        "kl": lambda: paddle.distribution.kl_divergence(p, q),
        "cdf": lambda: p.cdf(value),
        "icdf": lambda: p.icdf(value),
    }
    results = [p.log_prob(value), *(ways[each]() for each in quantities.split())]
    # Paddle crashes in the gradients of these, or loses some.
    if source.startswith(("Bernoulli", "Binomial", "Multinomial", "StudentT")):
        return results
    leaves = list(inputs.values())
    found = paddle.grad([sum(each.sum() for each in results)], leaves, allow_unused=True)
    return results + [x * 0 if g is None else g for x, g in zip(leaves, found, strict=True)]


def made(source, dtype="float32"):
    inputs = {name: paddle.to_tensor(array, dtype) for name, array in ARRAYS.items()}
    return eval(f"D.{source}", {"paddle": paddle, "D": D} | inputs)


@pytest.mark.parametrize("source", DISTRIBUTIONS)
def test_quantities_and_their_gradients_are_paddles_in_both_modes(source, real_paddle):
    arguments = (source, *DISTRIBUTIONS[source], ARRAYS)
    expected = real_paddle(measure, *arguments)
    with building() as graph:
        recorded = graph.run(*measure(paddle, *arguments, graph.input))
    for results in ([each.numpy() for each in measure(paddle, *arguments)], recorded):
        for index, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4, err_msg=str(index), strict=True)


@pytest.mark.parametrize(
    "source", [*(k for k, v in DISTRIBUTIONS.items() if "mean" in v[1]), "Geometric(u)"]
)
def test_samples_have_the_stated_shape_and_moments(source):
    paddle.seed(0)
    p = made(source)
    samples = p.sample([200, 100])
    assert samples.shape == [200, 100, *p.batch_shape, *p.event_shape]
    error = (samples.mean([0, 1]) - p.mean) / p.variance.sqrt()
    assert error.abs().max() < 0.04
    np.testing.assert_allclose(samples.var([0, 1]), p.variance, 0.15)


@pytest.mark.parametrize("source", ["Cauchy(a, b)", "Uniform(-a, b)", "Geometric(u)"])
def test_the_mean_surprise_of_samples_is_the_entropy(source):
    paddle.seed(0)
    p = made(source)
    np.testing.assert_allclose(-p.log_prob(p.sample([20_000])).mean(0), p.entropy(), atol=0.05)


def test_categorical_samples_follow_the_softmax():
    paddle.seed(0)
    p = made("Categorical(a)")
    shares = paddle.nn.functional.one_hot(p.sample([20_000]), 3).mean(0)
    np.testing.assert_allclose(shares, p.logits.softmax(-1), atol=0.015)
    assert p.sample().shape == [2]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("source", ["Normal(a, b)", "Gumbel(a, b)", "Gamma(a, b)", "Poisson(a)"])
def test_half_parameters_give_finite_half_samples(source, dtype):
    samples = made(source, dtype).sample([2000])
    assert samples.dtype is getattr(paddle, dtype) and samples.isfinite().all()


def test_gradients_reach_the_parameters_through_rsample():
    paddle.seed(0)
    shape = paddle.to_tensor([2.0, 5.0], stop_gradient=False)
    D.Gamma(shape, 4.0).rsample([5000]).mean(0).backward()
    np.testing.assert_allclose(shape.grad, 1 / 4, 0.05)


def test_events_of_several_elements_count_each_ones_stretch():
    base = D.Normal(paddle.zeros([5, 6]), 1.0)
    stretch = D.AffineTransform(paddle.to_tensor(0.0), paddle.to_tensor(2.0))
    p = D.TransformedDistribution(base, [stretch, D.ReshapeTransform([6], [2, 3])])
    assert (p.batch_shape, p.event_shape) == ((5,), (2, 3))
    x = p.sample()
    expected = D.Normal(0.0, 2.0).log_prob(x).sum([1, 2])
    np.testing.assert_allclose(p.log_prob(x), expected, 1e-5)
    assert D.IndependentTransform(stretch, 2).forward_log_det_jacobian(x).shape == [5]


def transformed(paddle, arrays):
    D, x = paddle.distribution, paddle.to_tensor(arrays["a"] - 1)
    results = [D.SoftmaxTransform()(x), *D.AbsTransform().inverse(D.AbsTransform()(x))]
    for each in (
        D.StickBreakingTransform(),
        D.StackTransform([D.ExpTransform(), D.TanhTransform()]),
    ):
        results += [each(x), each.inverse(each(x)), each.forward_log_det_jacobian(x)]
    return results


def test_the_other_transforms_are_paddles(real_paddle):
    pairs = zip(transformed(paddle, ARRAYS), real_paddle(transformed, ARRAYS), strict=True)
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours.numpy(), theirs, 1e-4, 1e-5, strict=True)


def test_divergences_against_their_definition():
    p, q = D.Geometric(0.3), D.Geometric(0.6)
    counts = paddle.arange(100.0)
    expected = (p.prob(counts) * (p.log_prob(counts) - q.log_prob(counts))).sum()
    np.testing.assert_allclose(p.kl_divergence(q), expected, 1e-5)
    narrow, wide = D.Uniform(0.0, 1.0), D.Uniform(0.0, 2.0)
    assert narrow.kl_divergence(wide) == np.float32(np.log(2))
    assert wide.kl_divergence(narrow).isposinf()
    with pytest.raises(NotImplementedError, match="Geometric from Uniform"):
        D.kl_divergence(p, wide)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("concentration", [0.001, 0.1])
def test_samples_of_a_small_concentration_do_not_underflow(concentration, dtype):
    paddle.seed(0)
    samples = D.Dirichlet(paddle.full([2], concentration, dtype)).sample([20_000])
    assert samples.dtype is getattr(paddle, dtype) and samples.min() > 0
    variance = 1 / (8 * concentration + 4)
    np.testing.assert_allclose(samples.astype("float32").var(0), variance, 0.02)


def test_beta_samples_have_the_gradient_of_the_mean():
    paddle.seed(0)
    alpha = paddle.to_tensor([0.5, 3.0], stop_gradient=False)
    D.Beta(alpha, 2.0).rsample([20_000]).mean(0).backward()
    np.testing.assert_allclose(alpha.grad, 2 / (alpha.numpy() + 2) ** 2, 0.03)


def test_laplace_has_its_slope_at_the_median():
    x, share = (paddle.to_tensor(each, stop_gradient=False) for each in (1.0, 0.5))
    p = D.Laplace(1.0, 2.0)
    (p.cdf(x) + p.icdf(share)).backward()
    assert (x.grad.item(), share.grad.item()) == (1 / 4, 4)


def test_the_divergence_of_a_certain_binomial():
    certain = D.Binomial(3, [0.0, 1.0])
    assert certain.kl_divergence(certain).tolist() == [0, 0]
    np.testing.assert_allclose(certain.kl_divergence(D.Binomial(3, 0.5)), 3 * np.log(2), 1e-6)
    assert D.Binomial(3, 0.5).kl_divergence(certain).isposinf().all()


@pytest.mark.parametrize("rate", [3, 99, 100, 1e5])
def test_poissons_entropy_is_accurate_at_any_rate(rate):
    counts = range(int(2 * rate) + 100)
    logs = np.array([n * math.log(rate) - rate - math.lgamma(n + 1) for n in counts])
    found = D.Poisson(paddle.to_tensor([rate], "float32")).entropy()
    np.testing.assert_allclose(found, -(np.exp(logs) * logs).sum(), rtol=1e-4)


def test_a_half_bernoulli_keeps_a_small_probability():
    assert D.Bernoulli(paddle.to_tensor([2**-12], "bfloat16")).mean.item() == 2**-12


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(
    "formula",
    [
        "D.Poisson(t(99.5)).entropy()",
        "D.Poisson(t(100)).log_prob(t(100))",
        "D.Poisson(t(100)).kl_divergence(D.Poisson(t(104)))",
        "D.Binomial(100, t(0.5)).entropy()",
        "D.Binomial(100, t(0.5)).kl_divergence(D.Binomial(100, t(0.25)))",
        "D.Binomial(2049, t(1 - 2**-8)).log_prob(t(2048))",
        "D.Multinomial(100, t([1, 3])).log_prob(t([25, 75]))",
        "D.Gamma(t(100), t(2)).entropy()",
        "D.Gamma(t(100), t(2)).log_prob(value=t(50))",
        "D.Beta(t(100), t(100)).log_prob(t(0.5))",
        "D.StudentT(t(200), t(0), t(1)).log_prob(t(1))",
    ],
)
def test_half_formulas_do_not_lose_to_cancellation(formula, dtype):
    found, exact = (
        eval(formula, {"D": D, "t": partial(paddle.to_tensor, dtype=each)})
        for each in (dtype, "float64")
    )
    assert found.dtype == getattr(paddle, dtype)
    np.testing.assert_allclose(found.item(), exact.item(), rtol=paddle.finfo(dtype).eps)


def test_every_beta_sample_has_a_finite_log_prob():
    beta = D.Beta(0.01, 0.01)
    assert beta.log_prob(beta.sample([1000])).isfinite().all()


def test_a_small_chance_is_not_rounded_away():
    chance, wait = paddle.to_tensor(1e-8), paddle.to_tensor(1e8)
    waits = D.Geometric(chance)
    assert waits.log_pmf(wait).item() == pytest.approx(math.log(1e-8) - 1)
    assert waits.cdf(wait).item() == pytest.approx(1 - 1 / math.e)
    assert waits.entropy().item() == pytest.approx(1 - math.log(1e-8))
    assert D.Binomial(10**6, chance).log_prob(0 * wait).item() == pytest.approx(-0.01)
