"""Chooses between the CPU and an accelerator, by timing the model's gradient on each."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jbayes.errors import ModelError
from jbayes.inference.kernel import Kernel
from jbayes.options import Options
from jbayes.target import Target

_SMALL = 100_000
"""A model that touches fewer entries is not worth the compile that timing it takes."""
_STEP_SECONDS = 200e-6
"""What launching one step of a sampler costs on an accelerator, whatever the model."""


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
    name = f"{_platform(cards).upper()} ({cards[0].device_kind})"
    if options.device != "auto":
        return Choice(cards, name, vectorised=True)
    if target.cost < _SMALL or not target.size:
        return Choice(cpu, f"CPU: this model is too small to gain from the {name}")
    x, z = target.start(np.random.default_rng(0), 1)
    here = _seconds(target, x, z, cpu[0])
    if here < _STEP_SECONDS:
        return Choice(cpu, f"CPU: a gradient takes {here * 1e3:.2g} ms, too little for the {name}")
    there = _seconds(target, x.repeat(options.chains, 0), z.repeat(options.chains, 0), cards[0])
    if here < there + _STEP_SECONDS / 2:
        return Choice(cpu, f"CPU: a gradient takes {_against(here, there)} on the {name}")
    return Choice(cards, f"{name}: a gradient takes {_against(there, here)} on the CPU", True)


def accelerators() -> tuple[Any, ...]:
    """This process's GPUs or TPUs."""
    return tuple(device for device in jax.local_devices() if device.platform != "cpu")


def _platform(cards: tuple[Any, ...]) -> str:
    return "tpu" if cards[0].platform == "tpu" else "gpu"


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
