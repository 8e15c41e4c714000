import pytest

import jbayes
from jbayes.inference.saved import STATE_VERSION

# When a state changes, raise `STATE_VERSION` and add its keys here. Never edit an entry.
KEYS = {
    1: {
        "nuts": """
            draws.centring draws.x draws.z method.ChainState.centring method.ChainState.directions
            method.ChainState.log_step method.ChainState.scale method.ChainState.target_accept
            method.ChainState.x method.ChainState.z method.Window.budget method.Window.divergent
            method.Window.index method.Window.length method.Window.moved method.Window.number
            method.Window.repair method.Window.spent method.Window.stage method.at method.origin
            method.pending method.wanted method.window run stats.acceptance_rate stats.diverging
            stats.energy stats.lp stats.n_steps stats.step_size stats.tree_depth
        """,
        "independence": """
            draws.centring draws.x draws.z method.Proposal.defensive method.Proposal.means
            method.Proposal.roots method.Proposal.shares method.log_mass method.starts method.steps
            method.wanted run stats.acceptance_rate stats.diverging stats.energy stats.lp
            stats.n_steps stats.step_size stats.tree_depth
        """,
        "advi": """
            draws.centring draws.x draws.z method.centring method.converged method.device
            method.efficiency method.elbo method.elbo_se method.finished method.objective
            method.optima method.pareto_k method.steps objective run
        """,
    },
}


OPTIONS = {"nuts": {"without": "independence"}, "independence": {}, "advi": {"method": "advi"}}


@pytest.mark.parametrize("method", OPTIONS)
def test_a_state_with_other_keys_has_another_version(method):
    source, data = "b ~ Normal(0, 2)\nmu = b * x\ny ~ Normal(mu, 1)", {"x": [-1, 0.5, 1, 2]}
    data["y"] = [-0.5, 0.1, 1.2, 2.3]
    fit = jbayes.fit(source, data, chains=2, draws=50, seed=1, quiet=True, **OPTIONS[method]).wait()
    assert sorted(fit.run.state) == KEYS[STATE_VERSION][method].split()
