"""What the tests, the docstrings' examples and the example notebooks share."""

import os
import signal
import tempfile

import pytest


def pytest_configure(config):
    # A shell's background jobs ignore interrupts, and some tests send one.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # One compile cache for the whole run, and never the user's. Workers and kernels inherit it.
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="jbayes-tests-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["JBAYES_CACHE_DIR"] = folder.name


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A machine without Chromium or Firefox skips their tests, but CI may not.

    Nor may it leave any test part of the way through.
    """
    report = yield
    skipped = report.skipped and not hasattr(report, "wasxfail")
    needed = item.nodeid.startswith("tests/browser/") or report.when == "call"
    if skipped and needed and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A test was skipped under CI. {report.longrepr[-1]}"
    return report
