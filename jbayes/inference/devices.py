"""Chooses between the CPU and an accelerator, by timing the model's gradient on each.

Timings vary and devices round differently. So that a seed repeats a run, a model is timed once, and
the verdict is kept for this process and on disk for the next.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import textwrap
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jbayes.backend import cache
from jbayes.backend.kernel import Kernel
from jbayes.errors import ModelError
from jbayes.inference.method import Implementation, Job, Report
from jbayes.options import Options
from jbayes.target import Target

_SMALL = 100_000
"""A model that touches fewer entries is not worth the compile that timing it takes."""
_STEP_SECONDS = 200e-6
"""What launching one step of a sampler costs on an accelerator, whatever the model."""
_REASON_CHARACTERS = 160
"""XLA's errors run to pages, and the dashboard has one line."""


class _Verdict(NamedTuple):
    accelerated: bool
    words: str


_verdicts: dict[str, _Verdict] = {}


@dataclass(frozen=True)
class Choice:
    """Devices of one platform, and why they were chosen."""

    devices: tuple[Any, ...]
    words: str
    vectorised: bool = False
    """Whether chains should go side by side in arrays, and not on threads."""


def choose(target: Target, options: Options) -> Choice:
    """The devices that `options.device` names or, for "auto", those that suit the target."""
    cpu, cards = tuple(jax.devices("cpu")[:1]), accelerators()
    if options.device == "cpu" or (options.device == "auto" and not cards):
        return Choice(cpu, "CPU")
    if not cards or options.device not in ("auto", _platform(cards)):
        extra = {"gpu": "cuda", "tpu": "tpu"}[options.device]
        raise ModelError(
            f"JAX finds no {options.device.upper()} in this kernel.",
            f'Leave `device` out, or install "jax[{extra}]" and restart the kernel.',
        )
    if options.device != "auto":
        return Choice(cards, _name(cards), vectorised=True)
    if target.cost < _SMALL or not target.size:
        return Choice(cpu, f"CPU: this model is too small to gain from the {_name(cards)}")
    key = _key(target, options, cards)
    if key not in _verdicts:
        _verdicts[key] = _recall(key) or _measure(target, options, cards, key)
    accelerated, words = _verdicts[key]
    return Choice(cards if accelerated else cpu, words, accelerated)


def falling_back(method: Implementation, job: Job) -> Generator[Report, None, None]:
    """The method's reports. If an accelerator that "auto" chose fails, the CPU takes over."""
    try:
        with contextlib.closing(method(job)) as reports:  # type: ignore[type-var]
            for report in reports:
                if report.state:
                    job = replace(job, state=report.state, draws=report.snapshot.draws)
                yield report
        return
    except Exception as error:
        key = _accelerated_key(job.target, job.options)
        if job.stopped() or key is None:
            raise
        earlier, _verdicts[key] = _verdicts[key], _failure(accelerators(), error)
    try:
        yield from method(job)
    except Exception:
        _verdicts[key] = earlier  # The fault is the model's.
        raise


def _accelerated_key(target: Target, options: Options) -> str | None:
    """The key of the model's verdict, if "auto" has put the model on an accelerator."""
    if options.device != "auto" or not _verdicts or target.cost < _SMALL:
        return None
    key = _key(target, options, accelerators())
    return key if key in _verdicts and _verdicts[key].accelerated else None


def _failure(cards: tuple[Any, ...], error: Exception) -> _Verdict:
    reason = textwrap.shorten(f"{type(error).__name__}: {error}", _REASON_CHARACTERS)
    return _Verdict(False, f"CPU: the {_name(cards)} could not run this model ({reason})")


def _measure(target: Target, options: Options, cards: tuple[Any, ...], key: str) -> _Verdict:
    name = _name(cards)
    x, z = target.start(np.random.default_rng(0), 1)
    here = _seconds(target, x, z, jax.devices("cpu")[0])
    if here < _STEP_SECONDS:
        words = f"CPU: a gradient takes {here * 1e3:.2g} ms, too little for the {name}"
        return _keep(key, _Verdict(False, words))
    try:
        there = _seconds(target, x.repeat(options.chains, 0), z.repeat(options.chains, 0), cards[0])
    except Exception as error:
        # Not kept on disk: the device may only have been out of memory.
        return _failure(cards, error)
    if here < there + _STEP_SECONDS / 2:
        words = f"CPU: a gradient takes {_against(here, there)} on the {name}"
        return _keep(key, _Verdict(False, words))
    words = f"{name}: a gradient takes {_against(there, here)} on the CPU"
    return _keep(key, _Verdict(True, words))


def _key(target: Target, options: Options, cards: tuple[Any, ...]) -> str:
    """What the timings depend on: the model's structure and sizes, the chains and the hardware."""
    hardware = cache.processor(), [card.device_kind for card in cards]
    asked = target.density().key, target.cost, options.chains, hardware
    return hashlib.sha256(repr(asked).encode()).hexdigest()


def _recall(key: str) -> _Verdict | None:
    with contextlib.suppress(OSError, TypeError, ValueError):
        if folder := cache.private_folder("devices"):
            return _Verdict(**json.loads((folder / f"{key}.json").read_text("utf-8")))
    return None


def _keep(key: str, verdict: _Verdict) -> _Verdict:
    with contextlib.suppress(OSError):
        if folder := cache.private_folder("devices"):
            (folder / f"{key}.json").write_text(json.dumps(verdict._asdict()), "utf-8")
    return verdict


def accelerators() -> tuple[Any, ...]:
    """This process's GPUs or TPUs."""
    return tuple(device for device in jax.local_devices() if device.platform != "cpu")


def _platform(cards: tuple[Any, ...]) -> str:
    return "tpu" if cards[0].platform == "tpu" else "gpu"


def _name(cards: tuple[Any, ...]) -> str:
    return f"{_platform(cards).upper()} ({cards[0].device_kind})"


def _against(seconds: float, others: float) -> str:
    return f"{seconds * 1e3:.2g} ms, against {others * 1e3:.2g} ms"


def _seconds(target: Target, x: np.ndarray, z: np.ndarray, device: Any) -> float:
    """The time of one gradient at each of the points, less that of calling the device."""
    kernel = Kernel(_gradients, target.density(), device=device, native=True)

    def timed(count: int) -> float:
        began = time.perf_counter()
        kernel(x, z, target.initial_centring, count)
        return time.perf_counter() - began

    call = min(timed(1), timed(1))
    return max(min(timed(6), timed(6)) - call, 1e-6) / 5


def _gradients(density: Callable[..., Any], x: Any, z: Any, centring: Any, count: Any) -> Any:
    gradient = jax.vmap(jax.grad(density), (0, 0, None))
    return jax.lax.fori_loop(0, count, lambda _, x: x + 1e-30 * gradient(x, z, centring), x)
