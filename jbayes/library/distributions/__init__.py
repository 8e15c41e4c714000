"""The distributions that a model can name. Checking, completion and the manual read this table."""

from jbayes.library.distributions import (
    autoregression,
    bounded,
    correlation,
    counts,
    gaussian,
    icar,
    labels,
    lifetimes,
    limited,
    mixtures,
    ordered,
    positive,
    real,
    recorded,
    shares,
    shifted,
    skewed,
    student,
    walk,
)
from jbayes.library.distributions.base import Distribution, Param
from jbayes.library.distributions.choice import Choice
from jbayes.library.distributions.measure import FixedMeasure

__all__ = ["DISTRIBUTIONS", "KINDS", "Choice", "Distribution", "FixedMeasure", "Param"]

KINDS: dict[str, list[type[Distribution]]] = {
    "Real": [
        real.Normal, real.StudentT, real.Cauchy, real.Laplace, real.Logistic, real.Gumbel,
        skewed.SkewNormal, skewed.ExGaussian, skewed.AsymmetricLaplace, skewed.GenExtreme,
        real.Flat,
    ],
    "Positive": [
        positive.HalfNormal, positive.HalfStudentT, positive.HalfCauchy, positive.LogNormal,
        positive.Exponential, positive.Gamma, positive.InverseGamma, positive.Weibull,
        lifetimes.LogLogistic, lifetimes.Gompertz, lifetimes.Wald, positive.Pareto,
        positive.HalfFlat,
    ],
    "Bounded": [bounded.Uniform, bounded.Beta, bounded.VonMises],
    "Counts": [
        counts.Bernoulli, counts.Binomial, counts.Poisson, counts.Geometric,
        counts.NegativeBinomial, counts.BetaBinomial, counts.DiscreteUniform,
    ],
    "Labels": [labels.Categorical, labels.OrderedLogistic, labels.OrderedProbit],
    "Multivariate": [
        gaussian.MvNormal, student.MvStudentT, shares.Dirichlet, shares.Multinomial,
        shares.DirichletMultinomial, correlation.LKJCholesky,
        gaussian.ZeroSumNormal, walk.GaussianRandomWalk, autoregression.AR, icar.ICAR,
        correlation.LKJ,
    ],
    "Made from others": [
        limited.Truncated, limited.Censored, mixtures.Mixture, mixtures.ZeroInflated,
        ordered.Ordered, shifted.Shifted, recorded.Weighted,
    ],
}  # fmt: skip

DISTRIBUTIONS: dict[str, type[Distribution]] = {
    family.__name__: family for families in KINDS.values() for family in families
}
