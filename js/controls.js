// The controls above a page. They are updated in place, so that a drag survives a redraw.

import { button, fill, make, setText } from "./dom.js";
import { grouped, parseNumber } from "./numbers.js";

/** @typedef {{el: HTMLElement, show(control: Control, value: any): void}} Input */
/** @typedef {(set: (value: any) => void) => Input} Maker */

const NO_NUMBER = "Write a number such as 0.5, 1e6 or 1,000,000.";

/** The value in force, as `Control.read` has it in the kernel. @param {Control} control @param {State} state */
export function read({ kind, key, value, options, low, high }, state) {
  const chosen = key in state ? state[key] : value;
  if (kind === "select" || (kind === "slider" && options?.length)) {
    return options.includes(chosen) ? chosen : value;
  }
  return kind === "slider" || kind === "pager" ? Math.min(Math.max(chosen, low), high) : chosen;
}

/** @param {string} type */
function input(type) {
  const element = make("input");
  element.type = type;
  return element;
}

/** A text box that grows to hold its text. A number box would change under the wheel. */
function growingBox() {
  const box = input("text");
  box.spellcheck = false;
  let letters = 0;
  // It never shrinks, since the controls beside it would jump during a drag.
  const fit = (text = box.value) => {
    if (text.length > letters) box.style.width = `calc(${(letters = text.length)}ch + 14px)`;
  };
  box.addEventListener("input", () => fit());
  return { box, fit, write: (/** @type {string} */ text) => fit((box.value = text)) };
}

/** A number in full, unless it is a long fraction. @param {number} value */
function written(value) {
  const short = Number.isInteger(value) || Number(value.toPrecision(12)) === value;
  return grouped(value, [value], short ? 15 : 6);
}

/** What a slider takes for a typed text; null if that is no number. @param {Control} control @param {string} text */
function typedValue({ options, stops, step, unit, local }, text) {
  if (options.length) return text.trim() || null;
  const value = parseNumber(text.replace(unit.trim(), ""));
  if (value === null) return null;
  // The browser has answers for the stops alone.
  if (local && stops.length) return stops[nearest(stops, value)];
  return local || step === 1 ? step * Math.round(value / step) : value;
}

/** @param {number[]} stops @param {number} value */
function nearest(stops, value) {
  const gaps = stops.map((stop) => Math.abs(stop - value));
  return gaps.indexOf(Math.min(...gaps));
}

/** @type {Record<Control["kind"], Maker>} */
const MAKERS = {
  text(set) {
    const [box, name] = [input("text"), make("span")];
    box.oninput = () => set(box.value);
    return {
      el: make("label", "", name, box),
      show({ label, unit }, value) {
        setText(name, label);
        [box.placeholder, box.ariaLabel] = [unit, label || unit];
        if (!box.matches(":focus")) box.value = value ?? "";
      },
    };
  },
  number(set) {
    const [{ box, write }, name] = [growingBox(), make("span")];
    box.oninput = () => {
      const value = parseNumber(box.value);
      box.setCustomValidity((box.title = value === null && box.value.trim() ? NO_NUMBER : ""));
      set(value);
    };
    return {
      el: make("label", "", name, box),
      show({ label }, value) {
        setText(name, (box.ariaLabel = label));
        if (!box.matches(":focus, :invalid")) write(value === null ? "" : written(value));
      },
    };
  },
  slider(set) {
    const [range, name, { box, fit, write }] = [input("range"), make("span"), growingBox()];
    /** @type {Control} */
    let shown;
    let [words, typing] = ["", false];
    const steps = () => (shown.options.length ? shown.options : shown.stops);
    range.oninput = () => set(steps()[range.valueAsNumber] ?? range.valueAsNumber);
    box.onfocus = () => box.select();
    box.oninput = () => (typing = true);
    const finish = (keep = true) => {
      const value = typing && keep ? typedValue(shown, box.value) : null;
      typing = false;
      write(words);
      if (value !== null) set(value);
    };
    box.onblur = () => finish();
    // JupyterLab cancels Enter, and so the `change` event that would follow.
    box.onkeydown = ({ key }) => {
      if (key === "Enter" || key === "Escape") finish(key === "Enter");
    };
    return {
      el: make("label", "", name, range, box),
      show(control, value) {
        const { label, low, high, step, stops, options, unit } = (shown = control);
        const place = options.length ? options.indexOf(value) : nearest(stops, value);
        const scale = steps().length
          ? { min: 0, max: steps().length - 1, step: 1, value: place }
          : { min: low, max: high, step, value };
        Object.assign(range, { ...scale, ariaLabel: label });
        setText(name, label);
        box.ariaLabel = `${label}, typed`;
        range.ariaValueText = words = options.length ? value : written(value) + unit;
        if (!options.length) fit(written(high) + unit);
        if (!typing) write(words);
      },
    };
  },
  select(set) {
    const [menu, name] = [make("select"), make("span")];
    menu.onchange = () => set(menu.value);
    return {
      el: make("label", "", name, menu),
      show({ label, options }, value) {
        setText(name, (menu.ariaLabel = label));
        fill(menu, options, () => options.map((option) => new Option(option, option)));
        if (menu.value !== value) menu.value = value;
        menu.title = value;
      },
    };
  },
  toggle(set) {
    const [box, name] = [input("checkbox"), make("span")];
    box.onchange = () => set(box.checked);
    return {
      el: make("label", "", box, name),
      show({ label }, value) {
        setText(name, label);
        box.checked = Boolean(value);
      },
    };
  },
  button(set) {
    const press = button("", () => set(Date.now()));
    return { el: make("div", "", press), show: ({ label }) => setText(press, label) };
  },
  chips(set) {
    const el = make("div");
    /** @type {string[]} */
    let chosen = [];
    const flip = (/** @type {string} */ option) =>
      set(chosen.includes(option) ? chosen.filter((o) => o !== option) : [...chosen, option]);
    return {
      el,
      show({ options }, value) {
        chosen = value ?? [];
        fill(el, options, () => options.map((option) => button(option, () => flip(option))));
        options.forEach((option, n) => (el.children[n].ariaPressed = `${chosen.includes(option)}`));
      },
    };
  },
  pager(set) {
    let at = 0;
    const [back, on] = [button("‹", () => set(at - 1)), button("›", () => set(at + 1))];
    [back.ariaLabel, on.ariaLabel] = ["Previous page", "Next page"];
    const words = make("span");
    return {
      el: make("div", "", back, words, on),
      show({ label, high }, value) {
        at = value;
        setText(words, label);
        [back.disabled, on.disabled] = [at <= 0, at >= high];
      },
    };
  },
};

export class Controls {
  el = make("div", "jb-controls");
  /** @type {Map<string, Input & {control: Control}>} */
  inputs = new Map();
  /** @type {Map<string, HTMLElement>} */
  rows = new Map();

  /** @param {(control: Control, value: any) => void} change */
  constructor(change) {
    this.change = change;
  }

  /** @param {Control[]} controls @param {State} state */
  show(controls, state) {
    const [inputs, rows] = [this.inputs, this.rows];
    [this.inputs, this.rows] = [new Map(), new Map()];
    /** @type {Map<string, Element[]>} */
    const groups = new Map();
    for (const control of controls) {
      const id = `${control.kind} ${control.key}`;
      const made = Object.assign(inputs.get(id) ?? this.create(control), { control });
      this.inputs.set(id, made);
      made.show(control, read(control, state));
      made.el.inert = control.disabled;
      groups.set(control.group, [...(groups.get(control.group) ?? []), made.el]);
    }
    for (const [group, members] of groups) {
      const row =
        rows.get(group) ?? make("div", "jb-row", make("b", "", group.trim()), make("div"));
      this.rows.set(group, row);
      arrange(row.children[1], members);
    }
    arrange(this.el, [...this.rows.values()]);
  }

  /** @param {Control} control */
  create(control) {
    const set = (/** @type {any} */ value) => this.change(made.control, value);
    const made = { ...MAKERS[control.kind](set), control };
    made.el.className = `jb-control jb-${control.kind}`;
    made.el.dataset.key = control.key;
    return made;
  }
}

/** Set the children without moving those that stay, since a move drops the focus. @param {Element} parent @param {Element[]} children */
function arrange(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, n) => {
    if (parent.children[n] !== child) parent.insertBefore(child, parent.children[n] ?? null);
  });
}
