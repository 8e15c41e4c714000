// Building elements. Strings only ever become text nodes, so a label's markup stays text.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {(Node | string)[]} children
 */
export function make(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/** @param {string} label @param {() => void} press */
export function button(label, press, className = "") {
  const element = make("button", className, label);
  element.type = "button";
  element.onclick = press;
  return element;
}

/**
 * Keep from the notebook the keys that the control in focus needs, and leave it all the others.
 * @param {KeyboardEvent} event
 */
export function shareKeys(event) {
  const { key, shiftKey, ctrlKey, metaKey, altKey } = event;
  const control = /** @type {HTMLElement} */ (event.target);
  const chord = ctrlKey || metaKey || altKey;
  if (key === "Enter" && (chord || shiftKey)) {
    // JupyterLab runs no cell while a text box has the focus.
    /** @type {HTMLElement | null} */ (control.closest(".jp-Cell"))?.focus({ preventScroll: true });
  } else if (
    control.matches("button") ? ["Enter", " "].includes(key) : !chord && key !== "Escape"
  ) {
    event.stopPropagation();
  }
}

/** @type {WeakMap<Element, string>} */
const filledFrom = new WeakMap();

/**
 * Refill an element only if its content has changed, which keeps selections and saves layouts.
 * @param {Element} element @param {unknown} content @param {() => (Node | string)[]} children
 */
export function fill(element, content, children) {
  const key = JSON.stringify(content);
  if (filledFrom.get(element) === key) return;
  filledFrom.set(element, key);
  element.replaceChildren(...children());
}

/** @param {Element} element @param {string} words */
export function setText(element, words) {
  if (element.textContent !== words) element.textContent = words;
}

/** Text, with what stands between backticks set as code. @param {string} words */
export function withCode(words) {
  return words.split("`").map((piece, n) => (n % 2 ? make("code", "", piece) : piece));
}
