"""The options of a fit. Their checks, the magic's flags and its help derive from them."""

# ruff: noqa: RUF009 (`_option` only wraps `field`)

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.methods import INITIALISERS, METHODS, Method

ELSEWHERE = {
    "samples": "draws", "num_samples": "draws", "iter": "draws", "iter_sampling": "draws",
    "tune": "warmup", "burn": "warmup", "burnin": "warmup", "num_warmup": "warmup",
    "iter_warmup": "warmup", "num_chains": "chains", "random_seed": "seed", "rng_key": "seed",
    "adapt_delta": "target_accept", "target_accept_prob": "target_accept", "initvals": "init",
    "algorithm": "method", "sampler": "method", "thinning": "thin",
}  # fmt: skip
"""What PyMC, Stan, NumPyro and BUGS call the options."""


@dataclass(frozen=True)
class Kind:
    """The values that an option takes."""

    placeholder: str
    """How the flag's help writes a value. Empty for a switch."""
    expected: str
    """In words that follow "must be"."""
    accepts: Callable[[Any], bool]
    plain: Callable[[Any], Any] = lambda value: value
    """Turns an accepted value into its one spelling."""
    choices: tuple[str, ...] = ()


def _whole(least: int, most: int = 10**9) -> Kind:
    def accepts(value: Any) -> bool:
        number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        return number and least <= value <= most and value == int(value)

    return Kind("N", f"a whole number from {least} to {most:,}", accepts, int)


def _choice(*choices: str) -> Kind:
    def accepts(value: Any) -> bool:
        return isinstance(value, str) and value in choices

    return Kind("|".join(choices), f"one of {', '.join(choices)}", accepts, choices=choices)


def is_fit(value: object) -> bool:
    """Whether the value is a fit. Asking the instance would wait for its run."""
    return hasattr(type(value), "posterior")


def _is_start(value: Any) -> bool:
    if isinstance(value, str):
        return value in INITIALISERS
    return isinstance(value, Mapping) or is_fit(value)


_SWITCH = Kind("", "True or False", lambda v: str(v) in ("True", "False") and v in (0, 1), bool)
_SHARE = Kind(
    "P", "between 0 and 1", lambda v: isinstance(v, numbers.Real) and 0 < float(v) < 1, float
)
_START = Kind(
    "|".join([*INITIALISERS, "NAME"]),
    f"{', '.join(INITIALISERS)}, a dict of values or an earlier fit",
    _is_start,
    choices=INITIALISERS,
)
_CLIENT = Kind("CLIENT", "a dask.distributed Client", lambda v: hasattr(v, "submit"))
_PATH = Kind(
    "PATH",
    "the path of a file",
    lambda v: isinstance(v, str | os.PathLike) and v != "",
    lambda v: os.path.abspath(os.path.expanduser(v)),
)
_NAMES = Kind(
    "NAME ...",
    "a list of names",
    lambda v: isinstance(v, str | list | tuple | set) and all(isinstance(n, str) for n in v),
    lambda v: (v,) if isinstance(v, str) else tuple(sorted(set(v))),
)


def _option(default: Any, kind: Kind, help: str) -> Any:
    return field(default=default, metadata={"kind": kind, "help": help})


@dataclass(frozen=True)
class Options:
    """How to fit a model. `None` leaves the choice to the method."""

    method: str = _option("nuts", _choice(*METHODS), "the inference method")
    draws: int | None = _option(None, _whole(1), "draws kept from each chain")
    warmup: int | None = _option(None, _whole(0), "warm-up iterations")
    chains: int = _option(4, _whole(1, 4096), "how many chains")
    thin: int = _option(1, _whole(1), "keep every N-th iteration")
    seed: int | None = _option(None, _whole(0, 2**63 - 1), "fixes the draws")
    target_accept: float | None = _option(None, _SHARE, "the acceptance rate to aim at")
    init: Any = _option(None, _START, "where to start")
    steps: int | None = _option(None, _whole(1), "the most steps that an optimiser takes")
    batch: int | None = _option(None, _whole(1), "rows in each minibatch")
    device: str = _option("auto", _choice("auto", "cpu", "gpu", "tpu"), "where to compute")
    executor: Any = _option(None, _CLIENT, "run on a Dask cluster")
    cache: str | None = _option(None, _PATH, "keep the run in this file as it goes")
    prior: bool = _option(False, _SWITCH, "sample the prior")
    wait: bool = _option(False, _SWITCH, "return only when the run has ended")
    quiet: bool = _option(False, _SWITCH, "show no dashboard and no progress bar")
    without: tuple[str, ...] = _option((), _NAMES, "switch these rewrites off")

    def __post_init__(self) -> None:
        for option in fields(self):
            value, kind = getattr(self, option.name), option.metadata["kind"]
            if value is None:
                object.__setattr__(self, option.name, option.default)
            elif kind.accepts(value):
                object.__setattr__(self, option.name, kind.plain(value))
            else:
                shown = repr(value) if isinstance(value, str | numbers.Number) else None
                raise ModelError(
                    f"`{option.name}` must be {kind.expected}, "
                    f"not {shown or f'this {type(value).__name__}'}.",
                    did_you_mean(str(value), kind.choices) if shown else "",
                )

    @property
    def traits(self) -> Method:
        """The method's row in the table of methods."""
        return METHODS[self.method]

    @property
    def asks_for_nuts(self) -> bool:
        """Whether an option is set that only NUTS can honour."""
        own = self.warmup, self.target_accept, self.init, self.executor
        return any(value is not None for value in own)

    @property
    def result_draws(self) -> int:
        """The draws in a chain of the result. NUTS takes more if it is short of its ESS."""
        return self.traits.shape(self.chains, self.draws)[1]

    def decisive(self) -> dict[str, Any]:
        """The options that decide the draws, as against where they are computed and shown."""
        incidental = ("device", "executor", "cache", "wait", "quiet")
        return {name: value for name, value in vars(self).items() if name not in incidental}


def checked_options(given: Mapping[str, Any], base: Options | None = None) -> Options:
    """The options that a user gave, over those of an earlier fit if there is one.

    >>> checked_options({"draws": 2e3}).draws
    2000
    """
    known = [option.name for option in fields(Options)]
    for name in given.keys() - known:
        remedy = did_you_mean(name, known, f"The options are {listing(known, len(known))}.")
        remedy = f"Here it is `{ELSEWHERE[name]}`." if name in ELSEWHERE else remedy
        raise ModelError(f"There is no option `{name}`.", remedy)
    options = Options(**{**(vars(base) if base else {}), **given})
    elsewhere = options.executor is not None or options.device not in ("auto", "cpu")
    if options.traits.printed and (elsewhere or isinstance(options.init, str)):
        raise ModelError(
            f"The method {options.method} runs on this machine's CPU, and seeks no start.",
            "Leave out `device`, `executor` and a method as `init`, or choose the method nuts.",
        )
    if options.traits.chains and given.get("batch"):
        raise ModelError(
            "`batch` is for variational methods; NUTS needs every row at each step.",
            "Choose the method advi, or leave `batch` out.",
        )
    return options


def checked_place(given: Mapping[str, Any], base: Options) -> Options:
    """The options of a run that goes on elsewhere. Nothing that decides its draws may change."""
    for name in given.keys() - {"device", "executor"}:
        raise ModelError(
            f"A run that goes on can change its `device` or its `executor`, but not `{name}`.",
            "`extend(draws)` takes more draws, and `refit` takes any option.",
        )
    return checked_options(given, base)
