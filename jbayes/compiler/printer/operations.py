"""Each primitive as JAX code, from the code of its arguments."""

from __future__ import annotations

from collections.abc import Sequence

from jbayes.compiler.printer.source import (
    AND,
    ATOM,
    COMPARISON,
    OR,
    POWER,
    PRODUCT,
    SUM,
    UNARY,
    Code,
    Kind,
    literal,
    unprintable,
)
from jbayes.graph.nodes import Op

_INFIX = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "//": PRODUCT, "%": PRODUCT}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_IN_JNP = "exp expm1 log log1p log10 sqrt tanh sin cos abs minimum maximum clip"
ELEMENTWISE = {name: f"jnp.{name}({{all}})" for name in _IN_JNP.split()} | {
    "logit": "special.logit({0})",
    "invlogit": "special.expit({0})",
    "probit": "special.ndtri({0})",
    "invprobit": "special.ndtr({0})",
    "probit odds": "(special.log_ndtr({0}) - special.log_ndtr(-{0.atom}))",
    "cloglog": "jnp.log(-jnp.log1p(-{0.atom}))",
    "invcloglog": "(-jnp.expm1(-jnp.exp({0})))",
    "cloglog odds": "(jnp.log(-jnp.expm1(-jnp.exp({0}))) + jnp.exp({0}))",
    "softplus": "jax.nn.softplus({0})",
    "size": "jnp.where({0.atom} >= 0, {0}, np.nan)",
}
_ON_CORES = {
    "cumsum": "jnp.cumsum({0}, axis=-1)",
    "log softmax": "jax.nn.log_softmax({0})",
    "log sticks": "log_sticks({0})",
    "cholesky": "jnp.linalg.cholesky({0})",
    "covariance": "({0.atom}[..., None] * {1.atom} * {0.atom}[..., None, :])",
    "scaled factor": "({0.atom}[..., None] * {1.atom})",
    "transition": "transition({all})",
    "matrix product": "({0.atom} @ {1.atom})",
    "flatten": "{0.atom}.reshape(*{0.atom}.shape[:-2], -1)",
}
_REDUCTIONS = {name: f"jnp.{name}({{}})" for name in ("sum", "mean", "min", "max", "quantile")} | {
    "std": "jnp.std({}, ddof=1)",
    "var": "jnp.var({}, ddof=1)",
    "logsumexp": "special.logsumexp({})",
}
_OPPOSITES = {"exp": "log", "expm1": "log1p", "logit": "invlogit", "probit": "invprobit"}
_OPPOSITES |= {"cloglog": "invcloglog", "+": "-", "*": "/"}
_OPPOSITES |= {value: key for key, value in _OPPOSITES.items()} | {"negate": "negate"}


class _Operand:
    def __init__(self, code: Code) -> None:
        self.text, self.atom = code.text, code.within(ATOM)

    def __str__(self) -> str:
        return self.text


def filled_in(template: str, args: Sequence[Code]) -> Code:
    """`{0}` is an argument, `{0.atom}` the same in any brackets that it needs, `{all}` them all."""
    return Code(template.format(*map(_Operand, args), all=", ".join(map(str, args))))


def elementwise(name: str, args: Sequence[Code]) -> Code | None:
    """The operation of this name, if it works entry by entry."""
    kinds = {arg.kind for arg in args}
    kind: Kind = "float" if "float" in kinds or name == "/" else "int"
    if name in _INFIX:
        left, right = (arg.number if kinds == {"bool"} else arg for arg in args)
        level = _INFIX[name]
        return Code(f"{left.within(level)} {name} {right.within(level + 1)}", level, kind)
    if name in _COMPARISONS:
        return Code(f"{args[0].within(OR)} {name} {args[1].within(OR)}", COMPARISON, "bool")
    if name in ("and", "or"):
        sign, level = (" & ", AND) if name == "and" else (" | ", OR)
        return Code(sign.join(arg.as_kind("bool").within(level) for arg in args), level, "bool")
    if name == "not":
        return Code(f"{args[0].within(OR)} == 0", COMPARISON, "bool")
    if name == "negate":
        return Code(f"-{args[0].number.within(POWER)}", UNARY, kind)
    if name.startswith("**"):
        exponent = literal(int(name[2:])) if name[2:] else args[1].number
        return Code(f"{args[0].as_kind('float').within(ATOM)} ** {exponent.within(UNARY)}", POWER)
    if name == "where":
        return Code(f"jnp.where({', '.join(map(str, args))})", ATOM, common_kind(args[1:]))
    if name in ELEMENTWISE:
        exact = name in ("abs", "minimum", "maximum", "clip")
        given = [
            arg.number if exact or "jnp" in ELEMENTWISE[name][:4] else arg.as_kind("float")
            for arg in args
        ]
        return Code(filled_in(ELEMENTWISE[name], given).text, ATOM, kind if exact else "float")
    return None


def common_kind(args: Sequence[Code]) -> Kind:
    kinds = {arg.kind for arg in args}
    return "float" if "float" in kinds else "int" if "int" in kinds else "bool"


def operation(node: Op, args: Sequence[Code], ranks: Sequence[int]) -> Code:
    """The node's primitive, of arguments that have so many axes."""
    name, first = node.primitive.name, args[0]
    if name == "inverse":
        name, place = node.primitive.settings
        if name == "log10":
            name, args = "**", [literal(10), first]
        elif name in "-/" and place:
            args = args[::-1]
        else:
            name = _OPPOSITES[name]
    if code := elementwise(name, args):
        return code
    if name in _ON_CORES:
        return filled_in(_ON_CORES[name], [arg.as_kind("float") for arg in args])
    name, _, share = name.partition(" ")
    if name in _REDUCTIONS:
        core, kind = node.cores[0], first.number.kind if name in ("sum", "min", "max") else "float"
        axis = f"axis={-1 if core == 1 else tuple(range(-core, 0))}" if ranks[0] > core else ""
        given = ", ".join(filter(None, [first.as_kind(kind).text, share, axis]))
        return Code(_REDUCTIONS[name].format(given), ATOM, kind)
    if name == "dot":
        a, b = (arg.as_kind("float").within(UNARY) for arg in args)
        if 1 in ranks and node.args[0].shape[-1:] == node.args[1].shape[-1:]:
            return Code(f"{a} @ {b}" if ranks[1] == 1 else f"{b} @ {a}", PRODUCT)
        return Code(f"jnp.sum({a} * {b}, axis=-1)")
    return Code(_rearranged(node, args, ranks), ATOM, common_kind(args))


def _rearranged(node: Op, args: Sequence[Code], ranks: Sequence[int]) -> str:
    first, items = args[0], ", ".join(map(str, args))
    alike = len({arg.shape[: arg.ndim - node.cores[0]] for arg in node.args}) == 1
    match node.primitive.name:
        case "transpose" if ranks[0] == 2:
            return f"{first.within(ATOM)}.T"
        case "transpose":
            return f"jnp.moveaxis({first}, {node.primitive.settings}, range({-node.core}, 0))"
        case "expand" if ranks[0]:
            return f"{first.within(ATOM)}[..., None{', :' * node.cores[0]}]"
        case "expand":
            return f"jnp.array([{first}])"
        case "stack" if not any(ranks):
            return f"jnp.array([{items}])"
        case "stack":
            return f"jnp.stack({f'[{items}]' if alike else f'jnp.broadcast_arrays({items})'}, -1)"
        case "concat" if max(ranks) <= 1:
            return f"jnp.hstack([{items}])"
        case "concat" if alike and min(ranks):
            return f"jnp.concatenate([{items}], axis=-1)"
        case "concat":
            loops = node.shape[node.ndim - max(ranks) : -1]
            shapes = [(*loops, *(arg.shape[-1:] or (1,))) for arg in node.args]
            each = [f"jnp.broadcast_to({a}, {s})" for a, s in zip(args, shapes, strict=True)]
            return f"jnp.concatenate([{', '.join(each)}], axis=-1)"
    raise unprintable(f"this operation ({node.primitive.name})", node.span)
