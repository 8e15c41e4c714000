"""What people bring from R, brms and Bambi: words that are translated, and hints for the rest."""

from __future__ import annotations

import re

from jbayes.data import Data
from jbayes.errors import ModelError
from jbayes.formulas.text import spelled
from jbayes.library.distributions import DISTRIBUTIONS
from jbayes.library.functions import FUNCTIONS

_WORD = re.compile(r""""[^"]*"|'[^']*'|`[^`]*`|[\w.]+\(?| *(?:&&?|\|\|?) *|!(?!=)""")
_FROM_R = {
    "TRUE": "True", "FALSE": "False", "&": " and ", "&&": " and ", "|": " or ", "||": " or ",
    "!": "not ", "scale(": "standardize(", "ifelse(": "where(", "is.na(": "isnan(", "sd(": "std(",
    "pmin(": "min(", "pmax(": "max(", "plogis(": "invlogit(", "qlogis(": "logit(",
}  # fmt: skip
_EDIT = "Add it to the model that the formula writes, which `--edit` puts in a cell"
_INSTEAD = {
    ("bs", "ns", "cr", "rcs", "lo"): "For a curve, write `s(x)`.",
    ("te", "ti", "t2", "hsgp"): "Write `gp(x)`, or for a surface `gp(x, z)`.",
    ("mo", "cs"): "For an effect at each level, write `C(x)`.",
    ("gr", "interaction"): "Write `(1 | g)`, or for combinations `a:b`.",
    ("Q",): "A column name with spaces or signs goes in backticks.",
    ("Treatment", "Sum", "T", "S"): 'Factors have a reference level: `C(x, ref="control")`.',
    ("prop", "p", "proportion"): "Write `k | trials(n)`.",
    ("Surv", "censored"): "Write `time | cens(status == 0)`, with a test that is true if censored.",
    ("frailty", "cluster"): "For a frailty that a group shares, write `(1 | g)`.",
    ("strata",): "For a baseline of each level, add the term `g` and the line `shape ~ g`.",
    ("as.numeric", "as.integer", "cut"): "Make that column in the table first.",
    (*DISTRIBUTIONS,): "A whole model goes under `%%model`. A formula takes `--family`.",
    ("log2",): "Write `I(log(x) / log(2))`.",
    ("mi",): f"A line such as `x ~ Normal(mean(x), std(x))` imputes gaps. {_EDIT}.",
    ("me", "mm", "ar", "ma", "arma", "car", "sar", "mvbind"): f"{_EDIT}.",
}


def translated(text: str, columns: Data) -> str:
    """An expression in the model's language, with columns in backticks where they need them.

    >>> translated("np.log(yrs.service) > 1 & !retired", Data({"yrs.service": [3]}))
    'log(`yrs.service`) > 1 and not retired'
    """

    def word(found: re.Match[str]) -> str:
        text = found[0]
        if text.strip("`") in columns and not re.fullmatch(r"[\d.]+", text):
            return spelled(text.strip("`"))
        if re.fullmatch(r"np\.\w+\(", text) and text[3:-1] in FUNCTIONS.keys() - {"std"}:
            return text[3:]
        return _FROM_R.get(text.strip(), text)

    return _WORD.sub(word, text)


def require_function(name: str) -> None:
    """Refuses a function that only the other packages have, with what to write here."""
    for names, remedy in _INSTEAD.items():
        if name in names:
            raise ModelError(f"A formula here has no `{name}(...)`.", remedy)
