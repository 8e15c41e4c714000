"""Matching the arguments of a distribution or a shorthand to its parameters."""

from __future__ import annotations

import ast

from jbayes.errors import ModelError, did_you_mean
from jbayes.language.syntax import span_of, text_of
from jbayes.library.distributions import Param
from jbayes.library.distributions.gaussian import SD

_REMEDIES = {
    "shape": "Declare axes on the left: `b[3] ~ ...`.", "dims": "Declare axes on the left: `b[g]`.",
    "observed": "A variable is observed when it has the name of a column.",
    "lower": "Write `Truncated(d, lower=...)`.", "upper": "Write `Truncated(d, upper=...)`.",
    "Gompertz shape": "For the hazard `a * exp(b * x)`, give `concentration=a / b, rate=b`.",
    "Gamma sigma": "For a mean and an sd, write `Gamma(mu=mu, alpha=(mu / sigma)^2)`.",
    "Beta sigma": "Write `Beta(mu=, kappa=)`, whose variance is `mu * (1 - mu) / (kappa + 1)`.",
}  # fmt: skip


def bind(tree: ast.Call, name: str, params: tuple[Param, ...]) -> dict[str, tuple[Param, ast.expr]]:
    """The call's arguments under their spellings, in the family's order."""
    listed = (p.name + "=" * p.keyword_only for p in params if p is not SD)
    usage = f"It is `{name}({', '.join(listed)})`."
    usage += " The matrix may be given as `chol=`, or as `sd=` with `corr=`." * (SD in params)
    by_place = [param for param in params if not param.keyword_only]
    if len(tree.args) > (most := len(by_place)):
        extra, noun = tree.args[most], "argument" if most == 1 else "arguments"
        if most < len(params):
            usage += " Libraries disagree on the order of the rest, so name them."
        elif any(param.kind == "distribution" and param.core == "n" for param in params):
            kept = ", ".join(map(text_of, tree.args[:most]))
            usage += f" The size goes on the left: `x[{text_of(extra)}] ~ {name}({kept})`."
        cause = f"`{name}` takes {most} unnamed {noun}, not {len(tree.args)}."
        raise ModelError(cause, usage, span_of(extra))
    given = {p.name: (p.name, p, arg) for p, arg in zip(by_place, tree.args, strict=False)}
    spellings = {spelling: p for p in params for spelling in (p.name, *p.others)}
    for keyword in tree.keywords:
        spelling, span = str(keyword.arg), span_of(keyword)
        if spelling not in spellings:
            advice = _REMEDIES.get(f"{name} {spelling}") or _REMEDIES.get(spelling)
            remedy = f"{advice or did_you_mean(spelling, spellings)} {usage}".strip()
            raise ModelError(f"`{name}` has no argument `{spelling}`.", remedy, span)
        param = spellings[spelling]
        if param.name in given:
            raise ModelError(f"`{name}` is given `{param.name}` twice.", usage, span)
        given[param.name] = (spelling, param, keyword.value)
    for param in params:
        if param.name not in given and not param.optional:
            raise ModelError(f"`{name}` needs `{param.name}`.", usage, span_of(tree))
    return {given[p.name][0]: given[p.name][1:] for p in params if p.name in given}


def named_arguments(tree: ast.Call, name: str, params: tuple[Param, ...]) -> dict[str, ast.expr]:
    """The same without each argument's `Param`."""
    return {spelling: value for spelling, (_, value) in bind(tree, name, params).items()}
