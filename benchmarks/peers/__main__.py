"""Times jbayes beside NumPyro, PyMC and CmdStan, and prints Markdown tables.

Runs are appended to a file and never repeated, so the same command goes on where it was stopped.
docs/performance.md says how to install the peers and what each figure means.
"""

import argparse
import contextlib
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
from suite import MODELS, TOOLS

HERE = Path(__file__).resolve().parent
CACHES = ("JBAYES_CACHE_DIR", "NUMBA_CACHE_DIR", "TMPDIR")


def arguments():
    parser = argparse.ArgumentParser("python benchmarks/peers", description=__doc__)
    tools = [tool for tool in TOOLS if tool != "reference"]
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="MODEL")
    add("--tools", nargs="*", choices=TOOLS, default=tools)
    add("--seeds", nargs="+", type=int, default=[1, 2, 3])
    add("--limit", type=float, default=120, help="seconds for one fit; a slower pair runs once")
    add("--contenders", action="store_true", help="repeat only the peers that were near the best")
    add("--again", action="store_true", help="repeat the chosen runs even if they are on file")
    add("--peers", default=sys.executable, help="the Python that has the peers installed")
    add("--data", type=os.path.abspath, help="a folder whose NAME.csv or NAME.json replace ours")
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
                timer = threading.Timer(limit, end, kwargs={"over": limit})
                timer.start()
            failed = worker.wait() and "over" not in found
        finally:
            timer.cancel()
            end()
    return None if failed else found


def main(options):
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    setting = {"data": options.data, "draws": options.draws}
    records = map(json.loads, options.results.read_text().splitlines())
    runs = {(r["model"], r["tool"], r["seed"]): r for r in records if setting.items() <= r.items()}

    def run(model, tool, seed, limit, reference=None):
        job, started = {"model": model, "tool": tool, "seed": seed, **setting}, time.monotonic()
        python = sys.executable if tool == "jbayes" else options.peers
        found = measure(python, job | {"reference": reference}, limit)
        outcome = "FAILED" if found is None else f"{time.monotonic() - started:.0f} s"
        print(f"{model}, {tool}, seed {seed}: {outcome}", file=sys.stderr)
        if found is not None:
            runs[model, tool, seed] = job | found
            with options.results.open("a") as file:
                print(json.dumps(job | found), file=file)

    def wanted(model, tool, seed):
        if tool == "reference" or MODELS[model].group not in TOOLS[tool].groups:
            return False
        if options.again or (model, tool, seed) in runs:
            return options.again
        if any(r.get("over", 0) >= options.limit for r in report.chosen(runs, model, tool)):
            return False
        return not options.contenders or report.contends(runs, model, tool)

    for model in options.models:
        if options.tools and (model, "reference", 0) not in runs:
            run(model, "reference", 0, limit=3600)
    # Seeds come outermost, so that a run that is cut short still fills the table.
    for seed in options.seeds:
        for model in options.models:
            for tool in options.tools:
                if (reference := runs.get((model, "reference", 0))) and wanted(model, tool, seed):
                    run(model, tool, seed, options.limit, reference["first"])
    print(report.markdown(runs, options.models))


if __name__ == "__main__":
    main(arguments())
