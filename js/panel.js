// A widget on the page: its header, its tabs, and the state of their controls.

import { Connection } from "./connection.js";
import { read } from "./controls.js";
import { button, fill, make, shareKeys, withCode } from "./dom.js";
import { Header } from "./header.js";
import { Sheet } from "./sheet.js";

const INKS = {
  light: { ink: "#2b3138", muted: "#69727c" },
  dark: { ink: "#e2e6ea", muted: "#9aa3ad" },
};

/** Every front end names its themes differently, but all set the colour of text. @param {Element} el */
function themeOf(el) {
  const [red, green, blue] = (getComputedStyle(el).color.match(/[\d.]+/g) ?? []).map(Number);
  return red + green + blue > 384 ? "dark" : "light";
}

/** The page with only those controls enabled that the browser answers. @param {Page} page */
function withoutKernel(page) {
  const controls = page.controls.map((each) => (each.local ? each : { ...each, disabled: true }));
  return { ...page, controls };
}

/**
 * @param {HTMLElement} el @param {Model} model @param {Store} store
 * @param {Library} library @param {AbortSignal} signal
 */
export function mount(el, model, store, library, signal) {
  /** @type {Panel | undefined} */
  let panel;
  let [visible, stale, drawing] = [true, false, Promise.resolve()];

  // However fast news and drags come, one draw waits at most, and none runs out of sight.
  function redraw() {
    if (stale) return;
    stale = true;
    drawing = drawing
      .then(() => (document.hidden ? new Promise(requestAnimationFrame) : 0))
      .then(() => {
        stale = false;
        if (signal.aborted || !store.layout) return;
        panel ??= new Panel(el, model, store, store.layout, library, redraw);
        return panel.draw(visible);
      })
      .catch(reportError);
  }

  const sight = new IntersectionObserver(
    (entries) => {
      visible = entries[entries.length - 1].isIntersecting;
      redraw();
    },
    { rootMargin: "400px", scrollMargin: "400px" },
  );
  sight.observe(el);
  const themes = new MutationObserver(redraw);
  for (const node of [document.body, document.documentElement]) {
    themes.observe(node, { attributes: true });
  }
  store.listeners.add(redraw);
  const checks = setInterval(() => panel?.connection.check() && redraw(), 400);
  signal.addEventListener("abort", () => {
    clearInterval(checks);
    store.listeners.delete(redraw);
    sight.disconnect();
    themes.disconnect();
    drawing.then(() => panel?.remove());
  });
  redraw();
}

class Panel {
  root = make("div", "jb");
  notice = make("p", "jb-problem jb-notice");
  chosen = false;

  /**
   * @param {HTMLElement} el @param {Model} model @param {Store} store @param {Layout} layout
   * @param {Library} library @param {() => void} redraw
   */
  constructor(el, model, store, layout, library, redraw) {
    this.el = el;
    this.connection = new Connection(model, store, el);
    this.store = store;
    this.palette = layout.palette;
    this.redraw = redraw;
    this.active = layout.active;
    this.header = new Header(model.get("heading"), (type) => {
      store.send({ type });
      redraw();
    });
    this.tabs = layout.tabs.map(({ title, script }, n) => ({
      button: Object.assign(
        button(title, () => this.choose(n)),
        { role: "tab" },
      ),
      sheet: new Sheet(library.Bokeh, (control, value) => this.change(control, value)),
      script: script ? library.load(`views/${script}.js`) : undefined,
      /** @type {State | undefined} */ state: undefined,
      /** @type {unknown[]} */ drawn: [],
      asked: 0,
    }));
    const bar = make("div", "jb-tabs", ...this.tabs.map((tab) => tab.button));
    Object.assign(bar, { role: "tablist", hidden: this.tabs.length < 2 });
    const sheets = this.tabs.map((tab) => tab.sheet.el);
    this.root.append(make("style", "", library.css), this.header.el, bar, this.notice, ...sheets);
    this.root.onkeydown = shareKeys;
    this.notice.role = "status";
    el.append(this.root);
  }

  /** @param {number} n */
  choose(n) {
    // What holds for every tab travels in each request, so that the kernel has it after a reload.
    const shared = this.tabs[this.active].state?.shared;
    [this.active, this.chosen] = [n, true];
    this.ask(shared && { ...shared, shared });
  }

  /** @param {Control} control @param {any} value */
  change({ key, clears, shared, local }, value) {
    const tab = this.tabs[this.active];
    tab.state = Object.fromEntries(
      Object.entries(tab.state ?? {}).filter(([name]) => !clears.some((c) => name.startsWith(c))),
    );
    tab.state[key] = value;
    if (shared) tab.state.shared = { ...tab.state.shared, [key]: value };
    this.chosen = true;
    if (!local) return this.ask();
    // The kernel need not answer, but `figure()` and `data` must know.
    this.store.send({ type: "set", tab: this.active, request: tab.state });
    this.redraw();
  }

  /** @param {State} [changes] */
  ask(changes) {
    const tab = this.tabs[this.active];
    const answered = this.store.answers[this.active]?.request;
    tab.state = { ...(tab.state ?? answered), ...changes };
    const number = this.store.send({ type: "ask", tab: this.active, request: tab.state });
    // A page that was pushed for this very request is good while a busy kernel keeps silent.
    const same = JSON.stringify(tab.state) === JSON.stringify(answered);
    if (tab.asked || !same) tab.asked = number;
    this.redraw();
  }

  /** @param {boolean} visible */
  async draw(visible) {
    const { layout, progress, answers, gone } = this.store;
    const theme = themeOf(this.el);
    /** @type {Record<string, string>} */
    const colours = { ...this.palette, ...INKS[theme] };
    if (this.root.dataset.theme !== theme) {
      this.root.dataset.theme = theme;
      for (const name in colours) this.root.style.setProperty(`--${name}`, colours[name]);
    }
    const link = { gone, silent: this.connection.silent, saving: this.store.saving() };
    if (progress) this.header.show(progress, link);
    if (!this.chosen && layout && answers[layout.active]) this.active = layout.active;
    this.tabs.forEach((tab, n) => {
      tab.button.ariaSelected = `${n === this.active}`;
      tab.button.dataset.badge = answers[n]?.page.badge ?? "";
      tab.sheet.el.hidden = n !== this.active;
    });
    const [tab, answer] = [this.tabs[this.active], answers[this.active]];
    // With the kernel gone, the controls go back to the request that the page answers.
    if (gone && answer && answer.number < tab.asked) [tab.state, tab.asked] = [answer.request, 0];
    const state = (tab.state ??= answer?.request);
    const behind =
      !answer || answer.number < tab.asked || (progress && progress.status !== answer.status);
    const notice = this.connection.notice(!answer, behind || this.header.button.disabled);
    fill(this.notice, notice, () => (notice ? withCode(notice) : []));
    const from = [answer, state, theme, gone];
    if (answer && (visible || !tab.drawn.length) && from.some((part, n) => part !== tab.drawn[n])) {
      tab.drawn = from;
      const values = answer.page.controls.map((control) => [control.key, read(control, state)]);
      /** @type {Script | undefined} */
      const script = answer.page.data && (await tab.script)?.draw;
      const page =
        script?.(answer.page, { ...state, ...Object.fromEntries(values) }) ?? answer.page;
      await tab.sheet.show(gone ? withoutKernel(page) : page, state, colours);
    }
    tab.sheet.el.ariaBusy = `${!gone && (behind || tab.drawn[1] !== tab.state)}`;
  }

  remove() {
    this.tabs.forEach((tab) => tab.sheet.remove());
    this.root.remove();
  }
}
