// The only script that is stored with the widget. It keeps what the kernel pushes, and loads the
// rest of js/ and BokehJS from one of those messages, so that nothing is fetched or saved. It also
// keeps the static result up to date, which it must do even for a widget that is out of sight.

const libraries = (globalThis.jbayesLibraries ??= new Map());

/** @param {DataView} packed @returns {Promise<Library>} */
async function unpack(packed) {
  const stream = new Blob([/** @type {BlobPart} */ (packed)]).stream();
  const sources = await new Response(stream.pipeThrough(new DecompressionStream("gzip"))).json();
  const address = (/** @type {string} */ text) =>
    URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
  /** @type {Record<string, string>} */
  const linked = {};
  /** A blob has no folder, so relative imports become addresses. @type {(path: string) => string} */
  const link = (path) =>
    (linked[path] ??= address(
      sources[path].replace(/from "(\.[^"]+)"/g, (/** @type {any[]} */ ...[, to]) => {
        return `from "${link(new URL(to, `file:///${path}`).pathname.slice(1))}"`;
      }),
    ));
  // Under a private `this`, BokehJS leaves the page's own Bokeh alone.
  const wrapped = `const root = {}; (function () {${sources.bokeh}\n}).call(root); export default root;`;
  const { Bokeh } = (await import(address(wrapped))).default;
  return { Bokeh, load: (path) => import(link(path)), css: sources["style.css"] };
}

/** @param {any} value @param {DataView[]} buffers @returns {any} */
function decode(value, buffers) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map((item) => decode(item, buffers));
  if (typeof value.$buffer !== "number") {
    return Object.fromEntries(Object.entries(value).map(([k, v]) => [k, decode(v, buffers)]));
  }
  const { buffer, byteOffset, byteLength } = buffers[value.$buffer];
  const flat = new Float64Array(buffer.slice(byteOffset, byteOffset + byteLength));
  const [length, width] = value.shape;
  if (width === undefined) return flat;
  return Array.from({ length }, (_, row) => flat.subarray(row * width, (row + 1) * width));
}

/**
 * Put the static result in the place of earlier ones in JupyterLab's document. The kernel's own
 * updates do not reach the outputs of a page that was reloaded.
 * @param {Model} model
 */
function write(model) {
  const [name, { version, outputs }] = [model.get("static_class"), model.get("saved")];
  for (const cell of (version && model.widget_manager?.context?.model?.cells) || []) {
    for (let end = outputs.length; end <= (cell.outputs?.length ?? 0); end++) {
      const html = `${cell.outputs.get(end - 1).data["text/html"]}`;
      if (!html.includes(name) || html.includes(`${name}-${version}`)) continue;
      outputs.forEach((/** @type {object} */ output, /** @type {number} */ n) => {
        cell.outputs.set(end - outputs.length + n, { output_type: "display_data", ...output });
      });
    }
  }
}

/**
 * Repeat a save that began after the run had ended, but before its static result had come.
 * @param {any} context JupyterLab's, of the document @param {Store} store @param {AbortSignal} signal
 */
function completeSaves(context, store, signal) {
  let [owed, writing] = [false, false];
  // In a task of its own, so that the save of one widget has begun before the next one looks.
  const settle = () =>
    owed && setTimeout(() => owed && !writing && !store.saving() && context.save());
  const follow = (/** @type {unknown} */ _, /** @type {string} */ state) => {
    writing = state === "started";
    owed = writing ? store.saving() : owed && state === "completed";
    settle();
  };
  context.saveState.connect(follow);
  signal.addEventListener("abort", () => context.saveState.disconnect(follow));
  store.listeners.add(settle);
}

export default () => {
  /** @type {Store} */
  let store;
  /** @type {(library: Promise<Library> | undefined) => void} */
  let arrive;
  const library = new Promise((resolve) => (arrive = resolve));
  let [times, places, sent] = [-1, 0, 0];
  return {
    /** @param {{model: Model}} context */
    initialize({ model }) {
      const closing = new AbortController();
      const changed = () => store.listeners.forEach((listener) => listener());
      store = {
        answers: [],
        listeners: new Set(),
        heardAt: Date.now(),
        gone: false,
        send(message) {
          // Messages are numbered by the clock, so that numbers still rise after a reload.
          sent = Math.max(sent + 1, Date.now());
          store.unheardSince ??= Date.now();
          try {
            model.send({ ...message, number: sent });
          } catch {
            store.gone = true;
          }
          return sent;
        },
        saving() {
          const [{ version }, { progress, gone }] = [model.get("saved"), store];
          if (version === undefined || gone) return false;
          return progress ? !progress.active && progress.version !== version : !version;
        },
      };
      model.on("msg:custom", (message, buffers) => {
        store.heardAt = Date.now();
        if (message.type === "heard") {
          store.unheardSince = message.number < sent ? store.heardAt : undefined;
          return;
        }
        if (message.type === "library") {
          if (!libraries.has(message.name)) libraries.set(message.name, unpack(buffers[0]));
          arrive(libraries.get(message.name));
        } else if (message.type === "shown") times = message.times;
        else if (message.type === "page") store.answers[message.tab] = decode(message, buffers);
        else Object.assign(store, { [message.type]: message });
        changed();
      });
      // The widget manager sends this event when the kernel restarts.
      model.on("comm_live_update", () => {
        store.gone = true;
        changed();
      });
      model.on("change:saved", () => {
        write(model);
        changed();
      });
      const context = model.widget_manager?.context;
      context?.ready?.then(() => write(model));
      if (context?.saveState) completeSaves(context, store, closing.signal);
      return () => closing.abort();
    },
    /** @param {{model: Model, el: HTMLElement}} context */
    render({ model, el }) {
      const removal = new AbortController();
      const { signal } = removal;
      places += 1;
      // The kernel pushes unasked, so silence means a reloaded page.
      const hello = setTimeout(() => times < 0 && store.send({ type: "hello" }), 150);
      const hide = document.createElement("style");
      // An image output can have no class, so it is found as the output before the words.
      const words = `.${model.get("static_class")}`;
      const picture = `:is(.jp-OutputArea-child, .output_container, .display_data):has(+ * ${words})`;
      hide.textContent = `${words}, ${picture} { display: none !important }`;
      // A widget that is restored from a saved state hears nothing, and leaves its static result.
      library.then(async (loaded) => {
        el.append(hide);
        const { mount } = await loaded.load("panel.js");
        if (!signal.aborted) mount(el, model, store, loaded, signal);
      });
      return () => {
        removal.abort();
        clearTimeout(hello);
        hide.remove();
        places -= 1;
        // A cell that is moved is drawn again at once; one that is cleared is not.
        const gone = { type: "gone", times };
        // If the notebook was closed, this fails, and the kernel keeps the view for its reopening.
        setTimeout(() => places || store.send(gone), 1000);
      };
    },
  };
};
