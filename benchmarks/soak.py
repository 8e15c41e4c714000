"""A long session in one real kernel: edits, reruns, stops and interrupts at random moments.

    python benchmarks/soak.py [ROUNDS]

Prints the kernel's threads, live runs and memory as the session goes, then shuts the kernel down
in the middle of a run. Exits with an error if anything is left behind.
"""

import ast
import random
import sys
import time
from dataclasses import astuple, dataclass

import psutil
from jupyter_client.manager import start_new_kernel

NAMES = ("first", "second", "third")
SET_UP = """
%load_ext jbayes
import gc, threading, numpy as np, pandas as pd
rng = np.random.default_rng(0)
df = pd.DataFrame({"g": rng.integers(40, size=400), "x": rng.normal(size=400)})
df["y"] = rng.normal(df.g % 3 + df.x)
"""
MODEL = """%%model {name} --data df {flags}
s ~ HalfNormal({scale})
a[g] ~ Normal(0, s)
b ~ Normal(0, 1)
y ~ {family}(a[g] + b * x, 1)
"""
ENDLESS = "--draws 1000000 --thin 50"
COUNT = """(
    gc.collect() and None,
    sorted(thread.name for thread in threading.enumerate()),
    sum(type(each).__name__ == "Run" for each in gc.get_objects()),
)[1:]"""


@dataclass
class Reading:
    round: int
    threads: int
    runs: int
    megabytes: int


class Session:
    """A kernel that takes itself to be watched, so that it makes its widgets."""

    def __init__(self):
        self.manager, self.client = start_new_kernel()
        self.process = self.manager.provisioner.process
        self.errors = []

    def run(self, code, interrupt_after=None, expected=(), **expressions):
        request = self.client.execute(code, user_expressions=expressions, stop_on_error=False)
        if interrupt_after is not None:
            self._hear_until(request, "execute_input")
            time.sleep(interrupt_after)
            self.manager.interrupt_kernel()
        # A slow start leaves spare answers to the client's greetings.
        while (answer := self.client.get_shell_msg(timeout=120))["msg_type"] != "execute_reply":
            pass
        reply = answer["content"]
        self._hear_until(request, "idle")
        if reply["status"] != "ok" and reply["ename"] not in expected:
            self.errors.append(f"{code}\n{reply['ename']}: {reply['evalue']}")
        return reply

    def _hear_until(self, request, event):
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            content = message["content"]
            if "Traceback" in content.get("text", ""):
                self.errors.append(content["text"])
            ours = message["parent_header"].get("msg_id") == request
            if ours and event in (message["msg_type"], content.get("execution_state")):
                return

    def value(self, expression):
        found = self.run("", value=expression)["user_expressions"]["value"]
        return ast.literal_eval(found["data"]["text/plain"])

    def settle(self, round):
        """Stop every run, and count what remains once their threads have had time to end."""
        self.run("\n".join(f"{name}.stop().run.join()" for name in NAMES))
        # A traceback, which the shell keeps for its debugger, holds the interrupted fit.
        self.run("1 / 0", expected=["ZeroDivisionError"])
        deadline = time.monotonic() + 30
        while True:
            threads, runs = self.value(COUNT)
            own = [name for name in threads if "jbayes" in name]
            if not own or time.monotonic() > deadline:
                megabytes = psutil.Process(self.process.pid).memory_info().rss >> 20
                self.errors += [f"stray thread: {name}" for name in own]
                return Reading(round, len(threads), runs, megabytes)
            time.sleep(0.2)

    def shut_down_mid_run(self):
        """The kernel's exit code, and how long it took to go."""
        self.run(MODEL.format(name="last", flags=ENDLESS, scale=1, family="Normal"))
        while self.value("last.status") != "running":
            time.sleep(0.05)
        began = time.monotonic()
        self.client.shutdown()
        return self.process.wait(30), time.monotonic() - began

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


def edit(session, rng, families):
    """Change and run one cell, then do something else that a restless user might."""
    name, flags = rng.choice(NAMES), rng.choice([ENDLESS, "", "--draws 200"])
    scale, family = round(rng.uniform(0.5, 5), 3), rng.choice(families)
    cell = MODEL.format(name=name, flags=flags, scale=scale, family=family)
    session.run(cell)
    time.sleep(rng.uniform(0, 0.2))
    match rng.choice(["rerun", "slip", "stop", "interrupt", "await", "extend", "read"]):
        case "rerun":
            session.run(cell)
        case "slip":
            session.run(cell.replace("Half", "Hafl"), expected=["ModelError"])
        case "stop":
            session.run(f"{rng.choice(NAMES)}.stop();")
        case "interrupt" | "await" as how:
            wait = f"await {name};" if how == "await" else f"{name}.wait();"
            # The pause is for a run that ends before the interrupt comes.
            code = f"{wait}\nimport time; time.sleep(0.6)"
            session.run(code, rng.uniform(0.05, 0.3), ["KeyboardInterrupt", "CancelledError"])
        case "extend":
            session.run(f"{name}.stop().extend(100);")
        case "read":
            others = "".join(f"{other}.stop()\n" for other in NAMES if other != name)
            code = f"{others}{name}.refit(draws=200, thin=1, quiet=True, urgent=True).summary();"
            session.run(code)


def soak(rounds, readings=5, families=("Normal", "Logistic", "Laplace")):
    """The readings, the errors, and the exit code and seconds of a shutdown in mid-run."""
    session, rng = Session(), random.Random(0)
    try:
        session.run(SET_UP)
        for name in NAMES:
            session.run(MODEL.format(name=name, flags="", scale=1, family=families[0]))
        session.run(f"{NAMES[-1]}.wait();")
        found = []
        for round in range(1, rounds + 1):
            edit(session, rng, families)
            if round % (rounds // readings) == 0:
                found.append(session.settle(round))
        return found, session.errors, session.shut_down_mid_run()
    finally:
        session.close()


if __name__ == "__main__":
    readings, errors, (code, seconds) = soak(int(sys.argv[1]) if sys.argv[1:] else 200, 10)
    print("| Edits | Threads | Live runs | Memory (MB) |\n|---|---|---|---|")
    for reading in readings:
        print("| " + " | ".join(map(str, astuple(reading))) + " |")
    print(f"\nShut down in mid-run in {seconds:.1f} s, with exit code {code}.")
    middle, last = readings[len(readings) // 2], readings[-1]
    if last.megabytes > 1.1 * middle.megabytes or last.runs > 2 * len(NAMES):
        errors.append("Memory grows.")
    sys.exit("\n".join(errors) or code)
