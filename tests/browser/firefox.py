"""A stock Firefox, driven by WebDriver BiDi. Playwright needs a build of its own."""

import json
import os
import shutil
import subprocess
import time
from contextlib import closing, contextmanager

import websocket

from .driver import PATIENCE

# The page is at a numeric address on loopback, so nothing need be looked up.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}


def executable():
    """The browser's path, from JBAYES_FIREFOX or from PATH."""
    names = (os.environ.get("JBAYES_FIREFOX", "firefox-esr"), "firefox")
    return next(filter(None, map(shutil.which, names)), None)


def until(condition):
    deadline = time.monotonic() + PATIENCE / 1000
    while not (found := condition()):
        assert time.monotonic() < deadline, "The condition was never met."
        time.sleep(0.1)
    return found


@contextmanager
def firefox(profile):
    """One tab of a new browser, which keeps its files in the folder `profile`."""
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    command = [executable(), "--headless", "--remote-debugging-port=0", "--profile", profile]
    with open(profile / "log", "w") as log:
        env = os.environ | {"HOME": str(profile), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
        browser = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    try:
        server = profile / "WebDriverBiDiServer.json"
        port = json.loads(until(lambda: server.exists() and server.read_text()))["ws_port"]
        settings = {"timeout": PATIENCE / 1000, "suppress_origin": True, "http_no_proxy": ["*"]}
        with closing(
            websocket.create_connection(f"ws://127.0.0.1:{port}/session", **settings)
        ) as s:
            yield Tab(s)
    finally:
        browser.terminate()
        browser.wait(30)


class Tab:
    def __init__(self, socket):
        self.socket, self.sent, self.errors = socket, 0, []
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        # In the first tab the address bar keeps the focus, and JupyterLab has no current notebook.
        self.context = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **params):
        self.sent += 1
        self.socket.send(json.dumps({"id": self.sent, "method": method, "params": params}))
        while (message := json.loads(self.socket.recv())).get("id") != self.sent:
            # Our scripts run from blobs; the front end's own errors are not ours.
            if message["params"]["level"] == "error" and "blob:" in json.dumps(message):
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, address):
        size = {"width": 1200, "height": 1100}
        self.call("browsingContext.setViewport", context=self.context, viewport=size)
        self.call("browsingContext.navigate", context=self.context, url=address, wait="complete")

    def evaluate(self, expression):
        """The value of a JavaScript expression or promise, which must suit JSON."""
        script = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
        target = {"context": self.context}
        found = self.call("script.evaluate", expression=script, target=target, awaitPromise=True)
        assert found["type"] == "success", found["exceptionDetails"]["text"]
        return json.loads(found["result"]["value"])

    def wait_for(self, expression):
        return until(lambda: self.evaluate(expression))

    def click(self, element):
        """Click the middle of the element that an expression gives, with the mouse."""
        box = self.evaluate(f"{element}.getBoundingClientRect()")
        middle = {"x": round(box["x"] + box["width"] / 2), "y": round(box["y"] + box["height"] / 2)}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        actions = [{"type": "pointerMove", **middle}, *presses]
        mouse = {"type": "pointer", "id": "mouse", "actions": actions}
        self.call("input.performActions", context=self.context, actions=[mouse])
