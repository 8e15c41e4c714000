"""A report as one flat mapping of arrays, numbers and text, which is how a run is saved."""

from __future__ import annotations

import json
from dataclasses import astuple
from typing import Any

from jbayes.inference.method import MethodState, Report
from jbayes.snapshot import Draws, Progress, Snapshot

STATE_VERSION = 1
"""Raise it when a method's state needs a new entry, or loses or reinterprets one.

A saved state of another version is not resumed: its draws are kept, and the chains warm up again.
"""


def flatten(report: Report, draws_asked: int | None) -> dict[str, Any]:
    """All that `restore` needs. The arrays are shared, not copied."""
    snapshot = report.snapshot
    about = {
        "status": "done" if snapshot.status == "done" else "stopped",
        "device": snapshot.device,
        "seconds": snapshot.seconds,
        "progress": [astuple(bar) for bar in snapshot.progress],
        "figures": dict(snapshot.figures),
        "draws_asked": draws_asked,
    }
    flat: dict[str, Any] = {"run": json.dumps(about, default=lambda number: number.item())}
    if snapshot.objective is not None:
        flat["objective"] = snapshot.objective
    if draws := snapshot.draws:
        flat |= {"draws.x": draws.x, "draws.z": draws.z, "draws.centring": draws.centring}
        flat |= {f"stats.{name}": values for name, values in draws.stats.items()}
    return flat | {f"method.{name}": value for name, value in report.state.items()}


def restore(flat: MethodState) -> tuple[Report, int | None]:
    """The report that was flattened, and the draws that had been asked for."""

    def under(prefix: str) -> dict[str, Any]:
        return {key.removeprefix(prefix): flat[key] for key in flat if key.startswith(prefix)}

    about = json.loads(flat["run"])
    asked, bars = about.pop("draws_asked"), tuple(Progress(*bar) for bar in about.pop("progress"))
    draws = Draws(**under("draws."), stats=under("stats.")) if "draws.x" in flat else None
    snapshot = Snapshot(**about, progress=bars, draws=draws, objective=flat.get("objective"))
    return Report(snapshot, under("method.")), asked
