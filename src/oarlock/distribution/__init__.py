"""`paddle.distribution`: probability distributions, written in ops."""

from oarlock.distribution.base import Distribution, ExponentialFamily, kl_divergence, register_kl
from oarlock.distribution.derived import Independent, LogNormal, TransformedDistribution
from oarlock.distribution.discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Geometric,
    Multinomial,
    Poisson,
)
from oarlock.distribution.located import (
    Cauchy,
    Gumbel,
    Laplace,
    MultivariateNormal,
    Normal,
    StudentT,
    Uniform,
)
from oarlock.distribution.positive import Beta, Chi2, Dirichlet, Exponential, Gamma
from oarlock.distribution.transform import (
    AffineTransform,
    ChainTransform,
    ExpTransform,
    IndependentTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    TanhTransform,
    Transform,
)

__all__ = [
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "ChainTransform",
    "Chi2",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "ExponentialFamily",
    "Gamma",
    "Geometric",
    "Gumbel",
    "Independent",
    "IndependentTransform",
    "Laplace",
    "LogNormal",
    "Multinomial",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "PowerTransform",
    "ReshapeTransform",
    "SigmoidTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "kl_divergence",
    "register_kl",
]
