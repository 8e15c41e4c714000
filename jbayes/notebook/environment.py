"""Passes JAX's environment variables on to it when they are set after it has been imported.

JAX reads them as it is imported. jbayes imports it in the background, so a user who sets one above
their own `import jax` would otherwise be too late, and never learn of it.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

_OF_DEVICES = ("XLA_", "JAX_PLATFORM", "JAX_NUM_CPU_DEVICES", "JAX_CUDA_VISIBLE", "CUDA_VISIBLE")
"""Prefixes of the variables that are read once, when JAX first looks for devices."""
_TRUTH = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "on"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", "off"], False),
}


class JaxEnvironment:
    """Follows `os.environ`, which makes every change through `os.putenv` or `os.unsetenv`."""

    def __init__(self) -> None:
        self._usual = os.putenv, os.unsetenv
        self._replaced: dict[str, Any] = {}
        """The value that each option had before a variable changed it."""

    def follow(self) -> None:
        os.putenv, os.unsetenv = (partial(self._change, each) for each in self._usual)

    def stop(self) -> None:
        os.putenv, os.unsetenv = self._usual

    def _change(self, usual: Callable[..., None], key: Any, *value: Any) -> None:
        usual(key, *value)
        name, text = os.fsdecode(key), os.fsdecode(*value) if value else None
        config = getattr(sys.modules.get("jax"), "config", None)
        if config is None or text == os.environ.get(name):
            return
        try:
            self._pass_on(config, name, text)
        except Exception as error:  # Setting a variable must not fail, whatever JAX makes of it.
            warnings.warn(f"JAX ignores this change of {name}. {error}", stacklevel=3)

    def _pass_on(self, config: Any, name: str, text: str | None) -> None:
        again = "Restart the kernel, and make the change above `%load_ext jbayes`."
        if name.startswith(_OF_DEVICES) and _has_devices():
            raise ValueError(f"It has already chosen its devices, as it does for a fit. {again}")
        if not name.startswith("JAX_") or (option := name.lower()) not in config.meta:
            return
        if text is not None:
            before = config.values[option]
            config.update(option, _parsed(text, config.meta[option][0]))
            self._replaced.setdefault(option, before)
        elif option in self._replaced:
            config.update(option, self._replaced.pop(option))
        else:
            raise ValueError(f"It read the variable when jbayes imported it. {again}")


def _has_devices() -> bool:
    # JAX's own function for this takes a lock, under which a plug-in may be setting a variable.
    from jax._src.xla_bridge import _backends

    return bool(_backends)


def _parsed(text: str, kind: Any) -> Any:
    """A variable's text as JAX reads it."""
    if kind is not bool:
        return kind(text) if kind in (int, float) else text
    if text.lower() not in _TRUTH:
        raise ValueError(f"It must be 1 or 0, not {text!r}.")
    return _TRUTH[text.lower()]
