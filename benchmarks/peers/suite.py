"""What is measured: the models, and the tools that fit them."""

from typing import NamedTuple


class Model(NamedTuple):
    group: str
    parameters: str
    """The ones whose ESS counts, and that must agree with the reference."""
    scale: float
    """The prior constant that gets edited."""


MODELS = {
    "bioassay": Model("main", "alpha beta", 100),
    "schools": Model("main", "mu tau theta", 5),
    "radon": Model("main", "mu_a sigma_a a b sigma", 10),
    "wells": Model("main", "a b", 10),
    "irt": Model("main", "sigma_theta sigma_a sigma_b mu_b theta a b", 5),
    "radon_us": Model("main", "mu_a sigma_a a b sigma", 10),
    "diamonds": Model("main", "b Intercept sigma", 10),
    "election": Model("main", "b s u_age u_edu u_age_edu u_state u_region", 100),
    # Nothing in jbayes is to be tuned on these four.
    "sleep": Model("held out", "mu_a mu_b sigma_a sigma_b a b sigma", 50),
    "epilepsy": Model("held out", "a b s u phi", 5),
    "wine": Model("held out", "cuts b s u", 5),
    "veteran": Model("held out", "a b k", 10),
    # The peers get these two with their discrete parameters summed out by hand.
    "coal": Model("discrete", "early late", 1),
    "radon_dp": Model("discrete", "alpha b sigma", 10),
}


class Tool(NamedTuple):
    title: str
    module: str
    settings: dict
    groups: tuple = ("main", "held out", "discrete")


TOOLS = {
    "jbayes": Tool("jbayes", "with_jbayes", {}),
    "numpyro": Tool("NumPyro", "with_numpyro", {}),
    "nutpie": Tool("PyMC, nutpie", "with_pymc", {"adaptation": "diag"}),
    "lowrank": Tool("PyMC, nutpie low-rank", "with_pymc", {"adaptation": "low_rank"}),
    "stan": Tool("CmdStan", "with_stan", {}, ("main", "held out")),
    "expert": Tool("PyMC, tuned by hand", "with_pymc", {"tuned": True}),
    "reference": Tool("reference", "with_pymc", {"tuned": True, "target_accept": 0.95}),
}
PEERS = ("numpyro", "nutpie", "lowrank", "stan")
