// The only script that is stored with the widget. It keeps what the kernel pushes, and loads the
// rest of js/ and BokehJS from one of those messages, so that nothing is fetched or saved.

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

export default () => {
  /** @type {Store} */
  const store = { answers: [], listeners: new Set() };
  /** @type {(library: Promise<Library> | undefined) => void} */
  let arrive;
  const library = new Promise((resolve) => (arrive = resolve));
  let times = -1;
  let places = 0;
  return {
    /** @param {{model: Model}} context */
    initialize({ model }) {
      model.on("msg:custom", (message, buffers) => {
        if (message.type === "library") {
          if (!libraries.has(message.name)) libraries.set(message.name, unpack(buffers[0]));
          arrive(libraries.get(message.name));
        } else if (message.type === "shown") times = message.times;
        else if (message.type === "page") store.answers[message.tab] = decode(message, buffers);
        else Object.assign(store, { [message.type]: message });
        store.listeners.forEach((listener) => listener());
      });
    },
    /** @param {{model: Model, el: HTMLElement, signal: AbortSignal}} context */
    render({ model, el, signal }) {
      places += 1;
      // The kernel pushes unasked, so silence means a reloaded page.
      const hello = setTimeout(() => times < 0 && model.send({ type: "hello" }), 150);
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
        clearTimeout(hello);
        hide.remove();
        places -= 1;
        // A cell that is moved is drawn again at once; one that is cleared is not.
        const gone = { type: "gone", times };
        setTimeout(() => {
          try {
            if (!places) model.send(gone);
          } catch {
            // The notebook was closed with it. The kernel keeps the view for when it is reopened.
          }
        }, 1000);
      };
    },
  };
};
