"""Lets a benchmark time its own functions in fresh processes, with empty compile caches."""

import argparse
import json
import os
import subprocess
import sys
import tempfile

SCRIPT = sys.modules["__main__"]


def apart(python, function, *arguments, **options):
    """The result of one of the script's functions, called under this Python."""
    with tempfile.TemporaryDirectory() as cache:
        fresh = {"JBAYES_CACHE_DIR": "off", "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        call = json.dumps([function.__name__, arguments, options])
        environment = os.environ | fresh | {"NUMBA_CACHE_DIR": cache}
        output = subprocess.check_output([python, SCRIPT.__file__, "--call", call], env=environment)
        return json.loads(output.splitlines()[-1])


def run(main):
    """Calls `main` with the peers' Python, unless this process is one that `apart` started."""
    parser = argparse.ArgumentParser(description=SCRIPT.__doc__)
    parser.add_argument("--peers", default=sys.executable, help="the Python that has the peers")
    parser.add_argument("--call", type=json.loads, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.call:
        name, arguments, options = given.call
        print(json.dumps(getattr(SCRIPT, name)(*arguments, **options)))
    else:
        main(given.peers)
