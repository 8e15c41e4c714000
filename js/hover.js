// One tooltip for a chart, about the mark nearest to the pointer.

import { make } from "./dom.js";
import { AREAS, X_COLUMNS, Y_COLUMNS, table } from "./marks.js";
import { dateText, grouped } from "./numbers.js";

/** How many pixels from a mark the pointer may be. */
const REACH = 24;

/** How far a pixel lies outside the stretch between two others. @param {number[]} pixels */
const outside = (...[at, a, b]) => Math.max(Math.min(a, b) - at, at - Math.max(a, b), 0);

/**
 * The tooltip's lines at a pixel of a Bokeh plot, or none.
 * @param {Chart} chart @param {any} view @param {number} across @param {number} up
 */
export function tipAt(chart, view, across, up) {
  const { x_scale, y_scale, bbox } = view.frame;
  let [least, lines] = [REACH, /** @type {HTMLElement[]} */ ([])];
  if (!bbox.contains(across, up)) return lines;
  for (const mark of chart.marks.filter(({ tips }) => Object.keys(tips).length)) {
    const columns = table(mark);
    /** @param {any} scale @param {number} at @param {string[]} names */
    const gaps = (scale, at, names) => {
      const [a, b = a] = names.filter((name) => name in columns).map((name) => columns[name]);
      return (/** @type {number} */ row) =>
        a ? outside(at, scale.compute(a[row]), scale.compute(b[row])) : 0;
    };
    const dx = gaps(x_scale, across, X_COLUMNS);
    const dy = gaps(y_scale, up, Y_COLUMNS);
    // Areas yield to the points and lines that are drawn over them.
    const handicap = AREAS.includes(mark.kind) ? 6 : 0;
    let best = -1;
    for (let row = 0; row < Object.values(columns)[0].length; row++) {
      const distance = handicap + Math.hypot(dx(row), dy(row));
      if (distance <= least) [least, best] = [distance, row];
    }
    if (best >= 0) lines = describe(chart, mark, columns, best);
  }
  return lines;
}

/** @param {Chart} chart @param {Mark} mark @param {Record<string, any[]>} columns @param {number} row */
function describe({ x, y }, { legend, tips, name: called }, columns, row) {
  const lines = Object.entries(tips).map(([label, name]) => {
    const value = columns[name][row];
    const axis = X_COLUMNS.includes(name) ? x : Y_COLUMNS.includes(name) ? y : {};
    const words = typeof value === "number" ? inWords(value, axis) : `${value ?? "–"}`;
    return make("div", "", make("span", "", label), make("b", "", words));
  });
  const head = legend || called;
  return head ? [make("div", "", head), ...lines] : lines;
}

/** @param {number} value @param {Axis} axis */
function inWords(value, { scale }) {
  if (Number.isNaN(value)) return "–";
  if (scale === "time") return dateText(value);
  const figures = Number.isInteger(value) ? 15 : Math.max(4, Math.log10(Math.abs(value)) + 3);
  return grouped(value, [value], Math.min(figures | 0, 15) || 1);
}
