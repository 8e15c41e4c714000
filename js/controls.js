// The controls above a page. They are updated in place, so that a drag survives a redraw.

import { button, fill, make, setText } from "./dom.js";
import { plain } from "./numbers.js";

/** @typedef {{el: HTMLElement, show(control: Control, value: any): void}} Input */
/** @typedef {(set: (value: any) => void) => Input} Maker */

/** The value in force, as `Control.read` has it in the kernel. @param {Control} control @param {State} state */
export function read({ kind, key, value, options, low, high }, state) {
  const chosen = key in state ? state[key] : value;
  if (kind === "select" && !options.includes(chosen)) return value;
  return kind === "slider" || kind === "pager" ? Math.min(Math.max(chosen, low), high) : chosen;
}

/** @param {string} type */
function input(type) {
  const element = make("input");
  element.type = type;
  return element;
}

/** @param {"text" | "number"} type @returns {Maker} */
const field = (type) => (set) => {
  const [box, name] = [input(type), make("span")];
  box.step = "any";
  box.oninput = () => set(type === "text" ? box.value : box.value ? box.valueAsNumber : null);
  return {
    el: make("label", "", name, box),
    show({ label, unit }, value) {
      setText(name, label);
      box.placeholder = box.ariaLabel = unit;
      if (label) box.ariaLabel = label;
      if (!box.matches(":focus")) box.value = value ?? "";
    },
  };
};

/** @type {Record<Control["kind"], Maker>} */
const MAKERS = {
  text: field("text"),
  number: field("number"),
  slider(set) {
    const [range, name, shown] = [input("range"), make("span"), make("output")];
    /** @type {number[]} */
    let uneven = [];
    range.oninput = () => set(uneven[range.valueAsNumber] ?? range.valueAsNumber);
    return {
      el: make("label", "", name, range, shown),
      show({ label, low, high, step, stops, options, unit }, value) {
        uneven = stops;
        const place = stops.filter((stop) => stop < value).length;
        const scale = stops.length
          ? { min: 0, max: stops.length - 1, step: 1, value: place }
          : { min: low, max: high, step, value };
        Object.assign(range, { ...scale, ariaLabel: label });
        setText(name, label);
        setText(shown, (range.ariaValueText = options[place] ?? plain(value, 9) + unit));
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
      const row = rows.get(group) ?? make("div", "jb-row", make("b", "", group.trim()));
      this.rows.set(group, row);
      arrange(row, [row.children[0], ...members]);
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
