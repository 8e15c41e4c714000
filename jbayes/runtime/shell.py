"""The IPython shell around jbayes, if any: its kernel, its names, and whether anyone watches."""

from __future__ import annotations

import os
import sys
from typing import Any


def kernel() -> Any:
    """The Jupyter kernel that this process is, or None in a script or a terminal."""
    ipython = sys.modules.get("IPython")
    return getattr(ipython.get_ipython(), "kernel", None) if ipython else None


def headless() -> bool:
    """Whether the notebook is run with nobody watching, as by nbclient, papermill or nbval.

    Such runners cannot answer `input()`, and say so in each request. For a front end that says it
    wrongly, set `JBAYES_HEADLESS` to 0 or 1.
    """
    if override := os.environ.get("JBAYES_HEADLESS"):
        return override.lower() not in ("0", "false", "no")
    running = kernel()
    return bool(running) and not running.get_parent().get("content", {}).get("allow_stdin", True)


def name_in_notebook(value: object, usual: str) -> str:
    """The user's name for a value: `usual`, unless the notebook has it only under other names."""
    shell = ipython.get_ipython() if (ipython := sys.modules.get("IPython")) else None
    notebook = dict(shell.user_ns) if shell else {}
    names = [name for name, held in notebook.items() if held is value and name[:1] != "_"]
    return names[0] if names and usual not in names else usual
