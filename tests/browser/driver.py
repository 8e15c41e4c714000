"""A real Jupyter server on loopback, and a notebook in Chromium to drive as a user would."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

PATIENCE = 90_000
expect.set_options(timeout=PATIENCE)

SERVER = {
    "ServerApp": {"ip": "127.0.0.1", "port": 0, "open_browser": False, "allow_root": True},
    "LanguageServerManager": {"autodetect": False},
    "LabApp": {
        "expose_app_in_browser": True,
        "extension_manager": "readonly",
        "news_url": None,
        "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    },
    "JupyterNotebookApp": {"expose_app_in_browser": True},
}
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "doNotDisturbMode": True},
    "docmanager-extension/plugin": {"autosave": False},
}
WIDGET = "jupyterapp.shell.currentWidget"


def chromium():
    """The browser's path, from JBAYES_CHROMIUM or from PATH."""
    names = (os.environ.get("JBAYES_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def jupyter(folder):
    """A server for JupyterLab and Notebook 7 that keeps all its files in `folder`."""
    folder, token = Path(folder), secrets.token_hex(16)
    for name, values in SETTINGS.items():
        path = folder / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    (folder / "config/jupyter_config.json").write_text(json.dumps(SERVER))
    places = {f"JUPYTER_{n.upper()}_DIR": str(folder / n) for n in ("config", "data", "runtime")}
    env = os.environ | places | {"IPYTHONDIR": str(folder / "ipython"), "JUPYTER_TOKEN": token}
    with open(folder / "server.log", "w") as log:
        command = [sys.executable, "-m", "jupyterlab"]
        server = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
    try:
        # The server writes this page after the file that holds its port.
        while not list(folder.glob("runtime/jpserver-*.html")):
            assert server.poll() is None, (folder / "server.log").read_text()
            time.sleep(0.1)
        url = json.loads(next(folder.glob("runtime/jpserver-*.json")).read_text())["url"]
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium(), args=["--disable-gpu"])
            yield Jupyter(folder, url, token, browser)
            browser.close()
    finally:
        server.terminate()
        server.wait(30)


class Jupyter:
    def __init__(self, folder, url, token, browser):
        self.folder, self.url, self.token, self.browser = folder, url, token, browser

    def write(self, cells, app="lab"):
        """The file of a new notebook, and the address at which it opens."""
        path = self.folder / f"notebook-{secrets.token_hex(3)}.ipynb"
        document = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        document.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(document, path)
        route = f"lab/workspaces/{path.stem}/tree" if app == "lab" else "notebooks"
        return path, f"{self.url}{route}/{path.name}?token={self.token}"

    @contextmanager
    def notebook(self, *cells, app="lab", width=1200, height=1100, scale=1):
        """A new notebook with its own kernel, in JupyterLab or, with app="tree", Notebook 7.

        On leaving, the page must have raised no error and asked for nothing from elsewhere.
        """
        path, address = self.write(cells, app)
        size = {"width": width, "height": height}
        with self.browser.new_context(viewport=size, device_scale_factor=scale) as context:
            context.set_default_timeout(PATIENCE)
            notebook = Notebook(context.new_page(), path, self.url)
            notebook.page.goto(address)
            notebook.wait_for_kernel()
            if app == "lab":
                notebook.command("application:toggle-left-area")
            try:
                yield notebook
                assert (notebook.errors, notebook.outside) == ([], [])
            finally:
                notebook.page.evaluate(f"{WIDGET}.sessionContext.shutdown()")


class Notebook:
    def __init__(self, page, path, url):
        self.page, self.path, self.errors, self.outside = page, path, [], []

        def note_request(request):
            if not request.url.startswith((url, "blob:", "data:")):
                self.outside.append(request.url)

        def note_error(error):
            # Our scripts run from blobs; the front end's own errors are not ours.
            if "blob:" in (error.stack or ""):
                self.errors.append(error.stack)

        page.on("request", note_request)
        page.on("pageerror", note_error)

    def wait_for_kernel(self):
        kernel = f"window.{WIDGET}?.sessionContext?.session?.kernel".replace("app.", "app?.")
        self.page.wait_for_function(f"{kernel}?.connectionStatus === 'connected'")
        self.page.evaluate("jupyterapp.restored")

    def command(self, name, **arguments):
        """Start one of the front end's commands, and do not wait for it."""
        self.page.evaluate("([n, a]) => void jupyterapp.commands.execute(n, a)", [name, arguments])

    def cell(self, number):
        return self.page.locator(f".jp-Notebook .jp-Cell[data-windowed-list-index='{number}']")

    def select(self, number):
        self.page.evaluate(f"{WIDGET}.content.activeCellIndex = {number}")

    def edit(self, number, source=None):
        """Select a cell, and give it new source if there is any."""
        self.select(number)
        if source is not None:
            setter = f"s => {WIDGET}.content.activeCell.model.sharedModel.setSource(s)"
            self.page.evaluate(setter, source)

    def start(self, number, source=None):
        """Like `run`, but the cell may go on, or fail."""
        self.edit(number, source)
        self.command("notebook:run-cell")
        return self.view(number)

    def run(self, number, source=None):
        """Run a cell, with new source if given, until it returns. Gives its first view."""
        self.edit(number, source)
        self.page.evaluate("jupyterapp.commands.execute('notebook:run-cell').then(() => {})")
        failure = self.cell(number).locator("[data-mime-type='application/vnd.jupyter.stderr']")
        assert not failure.all_inner_texts(), failure.all_inner_texts()
        return self.view(number)

    def view(self, number):
        return View(self.cell(number).locator(".jb").first)

    def evaluate(self, expression):
        """The value of a Python expression in the kernel. Arrays come back as lists."""
        dump = f"__import__('json').dumps({expression}, default=lambda array: array.tolist())"
        script = f"""async (value) => {{
            const request = {{ code: "", silent: true, user_expressions: {{ value }} }};
            const reply = await {WIDGET}.sessionContext.session.kernel.requestExecute(request).done;
            return reply.content.user_expressions.value;
        }}"""
        result = self.page.evaluate(script, f"__import__('IPython').display.Pretty({dump})")
        assert result["status"] == "ok", f"{result['ename']}: {result['evalue']}"
        return json.loads(result["data"]["text/plain"])

    def until(self, condition):
        for _ in range(PATIENCE // 100):
            if condition():
                return
            self.page.wait_for_timeout(100)
        raise AssertionError("The condition was never met.")

    def theme(self, name):
        """Switch to "Light" or "Dark"."""
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute(
            "data-jp-theme-name", f"JupyterLab {name}"
        )
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def save(self):
        self.page.evaluate(f"{WIDGET}.context.save()")
        return nbformat.read(self.path, 4)

    def reload(self):
        self.save()
        self.page.reload()
        self.wait_for_kernel()

    def figures_alive(self):
        """How many Bokeh plots and documents of ours exist."""
        return self.page.evaluate(
            """async () => {
                let count = document.querySelectorAll(".jb .bk-Plot").length;
                for (const library of await Promise.all(jbayesLibraries.values())) {
                    count += (await library.load("figure.js")).alive.size;
                    count += library.Bokeh.documents.length;
                }
                return count;
            }"""
        )


class View:
    """One widget on the page."""

    def __init__(self, root):
        self.root, self.sheet = root, root.locator(".jb-sheet:not([hidden])")
        self.status, self.notice = root.locator(".jb-status"), root.locator(".jb-notice")

    def wait(self, status="done"):
        expect(self.status).to_have_text(status)
        return self.settle()

    def settle(self):
        """Wait until the answer to the latest request has been painted."""
        frames = "() => new Promise((go) => requestAnimationFrame(() => requestAnimationFrame(go)))"
        self.root.evaluate(frames)
        expect(self.sheet).to_have_attribute("aria-busy", "false")
        self.root.evaluate(frames)
        return self

    def tabs(self):
        return self.root.get_by_role("tab").all_inner_texts()

    def tab(self, title):
        self.root.get_by_role("tab", name=title, exact=True).click()
        return self.settle()

    def control(self, key):
        """The input of a control; of chips or a pager, the box around its buttons."""
        box = self.sheet.locator(f"[data-key={json.dumps(key)}]")
        box.wait_for()
        inner = box.locator("input, select")
        return inner.first if inner.count() else box

    def drag(self, key, share):
        """Drag a slider with the mouse, to a share of its length."""
        slider, mouse = self.control(key), self.root.page.mouse
        slider.scroll_into_view_if_needed()
        box = slider.bounding_box()
        mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        mouse.down()
        mouse.move(box["x"] + box["width"] * share, box["y"] + box["height"] / 2, steps=4)
        mouse.up()
        return self.settle()

    def page(self):
        """The page on the screen, with each mark's columns read back from its Bokeh source."""
        return self.sheet.evaluate(
            """({ page, figures }) => {
                const source = (n, m) => figures[n].view.model.renderers[m].data_source.data;
                const charts = page.charts.map((chart, n) => ({
                    ...chart,
                    marks: chart.marks.map((mark, m) => ({ ...mark, columns: source(n, m) })),
                }));
                const lists = (_, value) => (ArrayBuffer.isView(value) ? [...value] : value);
                return JSON.parse(JSON.stringify({ ...page, data: null, charts }, lists));
            }"""
        )

    def screenshot(self, path):
        self.root.scroll_into_view_if_needed()
        self.root.page.mouse.move(0, 0)
        self.settle().root.screenshot(path=path)
