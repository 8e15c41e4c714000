"""Sets up a virtual environment in this checkout, and runs a task in it. Needs only Python.

python run.py quickstart [JupyterLab's arguments]
python run.py test [pytest's arguments]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv-{}.{}".format(*sys.version_info)
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# Each task's extra, and the module that it runs. A file's tests share fits, so they stay together.
# Sorted by their number of tests, the slow browser files would come last, and leave a core idle.
TASKS = {
    "quickstart": ("examples", ["jupyterlab", "examples/quickstart.ipynb"]),
    "test": ("test", ["pytest", "--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder"]),
}


def install(extra):
    """Install this checkout with `extra`, unless that was done for today's requirements."""
    stamp, requirements = HOME / f"installed-{extra}", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == requirements:
        return
    print(f"Installing jbayes[{extra}] into {HOME}. This takes a minute or two, once.", flush=True)
    venv.create(HOME, with_pip=True, symlinks=os.name != "nt")
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]"]
    if subprocess.call(command, cwd=ROOT):
        sys.exit("The installation failed, for the reason that pip gives above.")
    stamp.write_bytes(requirements)


def main(task=None, *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("jbayes needs Python 3.11 or later.")
    if task not in TASKS:
        sys.exit(__doc__)
    extra, module = TASKS[task]
    install(extra)
    if task == "quickstart" and os.name == "posix" and os.geteuid() == 0:
        module = [*module, "--allow-root"]  # As in a container, where Jupyter would refuse.
    command = [str(PYTHON), "-m", *module, *arguments]
    os.chdir(ROOT)
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)


if __name__ == "__main__":
    main(*sys.argv[1:])
