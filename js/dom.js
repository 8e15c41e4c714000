// Building elements. Strings only ever become text nodes, so a label's markup stays text.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {(Node | string)[]} children
 */
export function make(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  // JupyterLab takes the arrow keys, Enter and letters from a control that does not itself say this.
  if (["input", "select", "button"].includes(tag)) element.dataset.lmSuppressShortcuts = "true";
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
