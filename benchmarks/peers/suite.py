"""What is measured: the models, the tools that fit them, and the ways in which a peer tries."""

from typing import NamedTuple


class Model(NamedTuple):
    group: str
    parameters: str
    """The ones whose ESS counts, and on which the tools must agree."""
    scale: float | None
    """The prior constant that gets edited. A slow job is fitted only once."""
    variants: str = "plain"
    """Those of `VARIANTS` that an expert would try."""
    radius: float = 2
    """Of the random starting points. Thousands of steps of the usual size would overflow."""


EVERY = "plain centred dense centred-dense"
MODELS = {
    "insteval": Model("slow", "mu b sigma sd", None, "centred plain"),
    "chem97": Model("slow", "m sd sl sigma", None),
    "level": Model("slow", "s sigma", None),
    "volatility": Model("slow", "s nu", None, "plain centred low-rank", radius=0.1),
    "gp": Model("slow", "ell amp sigma", None, "dense plain"),
    "traffic": Model("slow", "beta0 sigma rho", None, "plain low-rank"),
    "ovarian": Model("slow", "beta0 tau caux", None),
    "drivers": Model("slow", "sigma beta lambda", None, "dense plain centred"),
    "ticks": Model("slow", "b bh s", None, "plain centred low-rank"),
    # These five were chosen after jbayes was tuned, and nothing in it is to be tuned on them.
    "pupils": Model("slow-held-out", "a b s noise", None),
    "vaccines": Model("slow-held-out", "a b s", None, "plain low-rank"),
    "anger": Model("slow-held-out", "a b s", None, "plain centred"),
    "films": Model("slow-held-out", "a b s noise", None, "plain centred"),
    "visits": Model("slow-held-out", "a b noise", None, "dense plain"),
    "bioassay": Model("small", "alpha beta", 100, "plain dense"),
    "schools": Model("small", "mu tau theta", 5),
    "radon": Model("small", "mu_a sigma_a a b sigma", 10, "plain centred"),
    "wells": Model("small", "a b", 10, "dense plain"),
    "irt": Model("small", "sigma_theta sigma_a sigma_b mu_b theta a b", 5, "plain centred"),
    "radon_us": Model("small", "mu_a sigma_a a b sigma", 10, "centred plain"),
    "diamonds": Model("small", "b Intercept sigma", 10, "dense"),
    "election": Model("small", "b s u_age u_edu u_age_edu u_state u_region", 100, "dense plain"),
    # Nothing in jbayes is to be tuned on these four.
    "sleep": Model("held-out", "mu_a mu_b sigma_a sigma_b a b sigma", 50, EVERY),
    "epilepsy": Model("held-out", "a b s u phi", 5, EVERY),
    "wine": Model("held-out", "cuts b s u", 5, EVERY),
    "veteran": Model("held-out", "a b k", 10, "dense plain"),
    # The peers get these two with their discrete parameters summed out by hand.
    "coal": Model("discrete", "early late", 1),
    "radon_dp": Model("discrete", "alpha b sigma", 10),
}
GROUPS = tuple(dict.fromkeys(model.group for model in MODELS.values()))

VARIANTS = {
    "plain": {"centred": False, "dense": False},
    "centred": {"centred": True, "dense": False},
    "dense": {"centred": False, "dense": True},
    "centred-dense": {"centred": True, "dense": True},
    "low-rank": {"centred": False, "dense": True},
}
"""Plain is non-centred, with a diagonal metric. For a dense metric nutpie takes its low-rank one,
and "low-rank" is for models so large that no other peer can follow it."""


class Tool(NamedTuple):
    title: str
    module: str


TOOLS = {
    "jbayes": Tool("jbayes", "with_jbayes"),
    "stanli": Tool("stanli", "with_stanli"),
    "numpyro": Tool("NumPyro", "with_numpyro"),
    "nutpie": Tool("PyMC, nutpie", "with_pymc"),
    "cmdstan": Tool("CmdStan", "with_cmdstan"),
}


def variants(model, tool):
    """The ways in which a tool fits a model. jbayes has one: as written, under its defaults."""
    if tool == "jbayes":
        return ["defaults"]
    return [v for v in MODELS[model].variants.split() if v != "low-rank" or tool == "nutpie"]
