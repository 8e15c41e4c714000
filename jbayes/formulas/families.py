"""The families that a formula can have, each with its link and its further arguments."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from jbayes.errors import ModelError, did_you_mean, listing


@dataclass(frozen=True)
class Argument:
    """An argument besides the mean, under brms's name. A further line may model it."""

    name: str
    prior: str = ""
    """Without one, it is a scale in the unit of the linear predictor."""
    link: Literal["exp", "invlogit"] = "exp"
    typical: float = 0
    """On the scale of the link."""
    keyword: str = ""
    """What the distribution calls it, if that differs."""


@dataclass(frozen=True)
class Family:
    """A distribution, in which `{eta}` is the linear predictor, and what it needs."""

    distribution: str
    outcome: Literal["real", "positive", "count", "share", "ordinal", "labels"]
    arguments: tuple[Argument, ...] = ()
    takes: tuple[str, ...] = ("cens", "trunc", "weights")
    """What may follow the outcome and a `|`."""
    gaussian: bool = False
    """Whether its noise is like a group effect for each row."""

    @property
    def link(self) -> str:
        """As brms names it."""
        if self.outcome == "real" or self.gaussian:
            return "identity"
        return "log" if self.outcome in ("positive", "count") else "logit"


_SIGMA = Argument("sigma")
_NU = Argument("nu", "Gamma(2, 0.1)", typical=3)
_DISPERSION = Argument("shape", "LogNormal(1, 2)", typical=1, keyword="alpha")
_ZEROS = Argument("zi", "Beta(1, 1)", "invlogit", keyword="p_zero")
_POISSON = "Poisson(exp({eta}))"
_NEGATIVE_BINOMIAL = "NegativeBinomial(mu=exp({eta}), alpha={shape})"
_WITH_SE = (*Family.takes, "se")

FAMILIES = {
    "normal": Family("Normal({eta}, {sigma})", "real", (_SIGMA,), _WITH_SE, gaussian=True),
    "student": Family("StudentT({nu}, {eta}, {sigma})", "real", (_SIGMA, _NU), _WITH_SE),
    "lognormal": Family("LogNormal({eta}, {sigma})", "positive", (_SIGMA,), gaussian=True),
    "gamma": Family(
        "Gamma(mu=exp({eta}), alpha={shape})",
        "positive",
        (Argument("shape", "LogNormal(1, 3)", typical=1, keyword="alpha"),),
    ),
    "weibull": Family(
        "Weibull(shape={shape}, scale=exp({eta}))",
        "positive",
        (Argument("shape", "LogNormal(0, 2)"),),
    ),
    "beta": Family(
        "Beta(mu=invlogit({eta}), kappa={phi})",
        "share",
        (Argument("phi", "LogNormal(2, 3)", typical=2, keyword="kappa"),),
    ),
    "bernoulli": Family("Bernoulli(invlogit({eta}))", "share", takes=("weights",)),
    "binomial": Family(
        "Binomial({trials}, invlogit({eta}))", "share", takes=(*Family.takes, "trials")
    ),
    "poisson": Family(_POISSON, "count"),
    "negbinomial": Family(_NEGATIVE_BINOMIAL, "count", (_DISPERSION,)),
    "zero_inflated_poisson": Family(f"ZeroInflated({_POISSON}, p_zero={{zi}})", "count", (_ZEROS,)),
    "zero_inflated_negbinomial": Family(
        f"ZeroInflated({_NEGATIVE_BINOMIAL}, p_zero={{zi}})", "count", (_DISPERSION, _ZEROS)
    ),
    "ordinal": Family("OrderedLogistic({eta}, {cutpoints})", "ordinal", takes=("weights",)),
    "categorical": Family("Categorical(softmax({eta}))", "labels", takes=("weights",)),
}

_ELSEWHERE = {
    "gaussian": "normal", "t": "student", "student_t": "student", "cumulative": "ordinal",
    "negativebinomial": "negbinomial", "negative_binomial": "negbinomial",
    "zero_inflated_negativebinomial": "zero_inflated_negbinomial",
}  # fmt: skip
"""The names in brms and Bambi."""
_INSTEAD = {
    "cox": "`weibull` has proportional hazards too. The hazard ratio for `x` is"
    " `exp(-shape * b_x)`.",
    "exponential": "Use `weibull`, which is the exponential where its `shape` is 1.",
    "multinomial": "For a label in each row, use `categorical`.",
    "logistic": "For a logistic regression, use `bernoulli`.",
    "quasipoisson": "For overdispersed counts, use `negbinomial`.",
}


def family_named(name: object) -> str:
    """The key in `FAMILIES` of a name, which may be spelled as in R: `Gamma(link = "log")`."""
    word, _, link = re.sub(r"""link\s*=|[\s"')]""", "", str(name).lower()).partition("(")
    if (word := _ELSEWHERE.get(word, word)) not in FAMILIES:
        remedy = f"The families are {listing(FAMILIES, len(FAMILIES))}."
        remedy = _INSTEAD.get(word) or did_you_mean(word, [*FAMILIES, *_ELSEWHERE], remedy)
        raise ModelError(f"There is no family `{name}`.", remedy)
    if link not in ("", FAMILIES[word].link):
        raise ModelError(
            f"The family {word} has the {FAMILIES[word].link} link.",
            "For another, change the last line of the model that the formula writes, as in"
            " `Bernoulli(invprobit(eta))`. `--edit` puts that model in a cell.",
        )
    return word
