"""Installs a wheel, an sdist and a git URL into a folder, and runs a `%%model` cell from each.

python .ci/installs.py FOLDER
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# Run by the installed Python. The live widget must be opened and be sent our scripts.
CHECK = """
import nbformat, nbclient

cells = [
    "%load_ext jbayes\\nk = 2",
    "%%model coin --data k --seed 1 --wait\\np ~ Beta(1, 1)\\nk ~ Binomial(10, p)",
    "import sys, jbayes; from jbayes.widgets.live.transport import JS",
    "assert jbayes.__file__.startswith(sys.prefix) and str(JS).startswith(sys.prefix)",
    "assert (JS / 'loader.js').is_file() and (JS / 'views/kruschke.js').is_file()",
    "assert abs(coin['p'].mean() - 0.25) < 0.02",
]
notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
nbclient.NotebookClient(notebook, timeout=300).execute()
shown = [kind for output in notebook.cells[1].outputs for kind in output.get("data", ())]
assert "application/vnd.jupyter.widget-view+json" in shown and "text/html" in shown, shown
"""


def main(folder):
    venv.create(folder / "venv", with_pip=True, symlinks=True)
    tools = folder / "venv/bin"
    # Git is the only program from outside the environment, so Node cannot be what makes this work.
    (tools / "git").symlink_to(shutil.which("git"))
    settings = {"PATH": str(tools), "JBAYES_HEADLESS": "0", "JBAYES_CACHE_DIR": "off"}

    def python(*arguments):
        command = [tools / "python", *arguments]
        subprocess.run(command, cwd=folder, env=os.environ | settings, check=True)

    install = ("-m", "pip", "install", "--quiet", "--no-compile")
    python(*install, "build", "ipykernel", "nbclient")
    python("-m", "build", "--outdir", folder, ROOT)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    for source in (wheel, sdist, f"git+{ROOT.as_uri()}"):
        python(*install, source)
        python("-c", CHECK)
        python("-m", "pip", "uninstall", "--quiet", "--yes", "jbayes")
        print(f"{source} installs and runs.", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
