"""What the kernel sends, with a list in place of the browser."""

import json
import queue
import threading

import numpy as np
import pytest

from jbayes.widgets import dashboard
from jbayes.widgets.live.transport import encode
from jbayes.widgets.live.updater import Updater
from jbayes.widgets.page import Page
from jbayes.widgets.view import BaseView


class Browser:
    def __init__(self, views, fit):
        self.messages, self.saves = queue.Queue(), []
        self.updater = Updater(views, fit, self.receive, lambda: self.saves.append(None))

    def receive(self, message, buffers):
        self.messages.put(json.loads(json.dumps(message, allow_nan=False)))

    def everything(self):
        """The messages sent by the time the updater's thread has ended."""
        for thread in threading.enumerate():
            if thread.name == "jbayes-view":
                thread.join(60)
                assert not thread.is_alive()
        return [self.messages.get() for _ in range(self.messages.qsize())]


class Slow(BaseView):
    title = "Slow"

    def __init__(self):
        super().__init__()
        self.asked, self.busy, self.go = [], threading.Event(), threading.Event()

    def page(self, request):
        self.asked.append(request["n"])
        self.busy.set()
        self.go.wait(60)
        return Page(notes=[f"{1 / request['n']}"])


def test_a_finished_fit_is_pushed_unasked_and_leaves_no_thread(fit):
    views = dashboard.tabs(fit)
    browser = Browser(views, fit)
    browser.updater.send_everything()
    library, layout, progress, *pages = browser.everything()
    assert (library["type"], progress["status"]) == ("library", "done")
    assert layout["tabs"][layout["active"]]["title"] == "Posterior"
    sent = [views[page["tab"]].title for page in pages]
    assert sent == ["Posterior", "Traces", "Summary", "Diagnosis", "Model"]
    assert not any(page["page"]["problems"] for page in pages)
    assert len(browser.saves) == 1
    browser.updater.close()


def test_only_the_latest_request_is_computed():
    view = Slow()
    browser = Browser([view], None)
    browser.updater.ask(0, 1, {"n": 1})
    assert view.busy.wait(60)
    for n in range(2, 11):
        browser.updater.ask(0, n, {"n": n})
    view.go.set()
    answers = browser.everything()
    assert view.asked == [1, 10]
    assert (answers[-1]["number"], answers[-1]["page"]["notes"]) == (10, ["0.1"])


def test_a_view_that_fails_says_so_and_answers_again(caplog):
    view = Slow()
    view.go.set()
    browser = Browser([view], None)
    browser.updater.ask(0, 1, {"n": 0})
    assert "ZeroDivisionError" in browser.everything()[-1]["page"]["problems"][0]
    assert caplog.records[-1].exc_info[0] is ZeroDivisionError
    caplog.clear()
    browser.updater.ask(0, 2, {"n": 2})
    assert browser.everything()[-1]["page"]["notes"] == ["0.5"]


@pytest.mark.parametrize("value", [np.arange(6).reshape(2, 3).T, np.array([1e9 + 1e-3, np.nan])])
def test_arrays_travel_as_exact_binary(value):
    buffers = []
    encoded = encode({"a": [value], "b": np.float32("inf")}, buffers)
    assert encoded == {"a": [{"$buffer": 0, "shape": value.shape}], "b": None}
    np.testing.assert_array_equal(np.frombuffer(buffers[0]).reshape(value.shape), value)
