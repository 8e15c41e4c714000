"""Times jbayes beside stanli, NumPyro, PyMC and CmdStan, and prints Markdown tables.

Runs are appended to a file and never repeated, so the same command goes on where it was stopped.
docs/performance.md says how to install the peers and what each figure means.
"""

import argparse
import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import report
from models import NOT_INCLUDED
from suite import GROUPS, MODELS, TOOLS, VARIANTS, variants

HERE = Path(__file__).resolve().parent
CACHES = ("JBAYES_CACHE_DIR", "NUMBA_CACHE_DIR", "TMPDIR")
RACE_MARGIN = 1.2
"""A peer in a race may take this much longer than the best one, whose time is noisy."""


def arguments():
    parser = argparse.ArgumentParser("python benchmarks/peers", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=[*GROUPS, *MODELS], default=GROUPS, help="or groups of them")
    add("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    add("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS), help="of the peers")
    add("--seeds", nargs="*", type=int, default=[1, 2, 3], help="with none, only print the tables")
    add("--limit", type=float, default=120, help="seconds for one fit; a slower one has one seed")
    add("--race", action="store_true", help="on a slow job, stop a peer that cannot be the best")
    add("--again", nargs="+", choices=TOOLS, default=[], help="repeat the runs of these tools")
    add("--details", action="store_true", help="also print each variant's ESS and R-hat")
    add("--peers", default=sys.executable, help="the Python that has the peers installed")
    add("--data", type=os.path.abspath, help="a folder of posteriordb's NAME.json files")
    add("--draws", type=int, help="this many draws and warm-up steps, to try the set-up quickly")
    add("--results", type=Path, default=HERE.parent / "results/peers.jsonl")
    return parser.parse_args()


def measure(python, job, limit):
    """What a fresh process with empty caches reports, with at most `limit` seconds for a fit."""
    found, pipe = {}, subprocess.PIPE
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:
        caches = dict.fromkeys(CACHES, empty) | {"PYTENSOR_FLAGS": f"base_compiledir={empty}"}
        command, env = [python, HERE / "measure.py"], os.environ | caches
        if job["tool"] != "jbayes":
            env["OPENBLAS_NUM_THREADS"] = "1"  # The chains fill the cores already.
        worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, process_group=0)

        def end(**why):
            found.update(why)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)

        timer = threading.Timer(0, end)
        try:
            with worker.stdin:
                worker.stdin.write(json.dumps(job).encode())
            for line in worker.stdout:
                timer.cancel()
                found |= json.loads(line)
                if found.pop("fitting", False):
                    timer = threading.Timer(limit, end, kwargs={"over": limit})
                    timer.start()
            _, failed, usage = os.wait4(worker.pid, 0)
        finally:
            timer.cancel()
            end()
    return (
        None if failed and "over" not in found else found | {"megabytes": report.megabytes(usage)}
    )


def selected(options):
    """The chosen models, less those whose data are not at hand."""
    for name, model in MODELS.items():
        if not {name, model.group} & set(options.models):
            continue
        given = options.data and Path(options.data, f"{name}.json").exists()
        if name in NOT_INCLUDED and not given:
            print(f"{name} needs --data with {name}.json, from posteriordb", file=sys.stderr)
        else:
            yield name


def main(options):
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    models, setting = list(selected(options)), {"data": options.data, "draws": options.draws}
    fields, runs = ("model", "tool", "variant", "seed"), {}
    for record in map(json.loads, options.results.read_text().splitlines()):
        if setting.items() <= record.items() and "variant" in record:
            runs[tuple(record[field] for field in fields)] = record

    def limit_of(model, tool):
        if options.race and tool != "jbayes" and MODELS[model].group.startswith("slow"):
            rival, _ = report.best(runs, model, [other for other in TOOLS if other != "jbayes"])
            if rival and not rival.bound:
                return min(options.limit, RACE_MARGIN * rival.value)
        return options.limit

    def wanted(key, limit):
        if key[1] in options.again:
            return True
        ended = key in runs and "over" not in runs[key]
        return not ended and all(r.get("over", 0) < limit for r in report.chosen(runs, *key[:3]))

    # Seeds come outermost, and then tools, so that a run that is cut short still fills columns.
    for seed, tool, model in itertools.product(options.seeds, options.tools, models):
        for variant in variants(model, tool):
            key, limit = (model, tool, variant, seed), limit_of(model, tool)
            if not (variant in (*options.variants, "defaults") and wanted(key, limit)):
                continue
            job, started = dict(zip(fields, key, strict=True)) | setting, time.monotonic()
            found = measure(sys.executable if tool == "jbayes" else options.peers, job, limit)
            outcome = "FAILED" if found is None else "stopped" if "over" in found else "done"
            print(*key, f"{outcome} after {time.monotonic() - started:.0f} s", file=sys.stderr)
            if found is not None:
                runs[key] = job | found
                with options.results.open("a") as file:
                    print(json.dumps(runs[key]), file=file)
    print(report.markdown(runs, models, options.tools, options.details))


if __name__ == "__main__":
    main(arguments())
