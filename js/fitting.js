// A chart's labels fitted to its width, and the room that they then need.

import { LINE, columnLabels, lineCount, rowLabels, wrap } from "./labels.js";
import { FONT, X_COLUMNS, Y_COLUMNS, ends } from "./marks.js";

/** The most of a chart's width that the labels of its rows may take. */
const LABELS_SHARE = 0.45;
/** In pixels. A narrower chart goes without a y axis that its neighbour has too. */
const NARROW = 150;
/** In pixels. The foot is what a chart's height includes for its ticks, and for a label. */
export const MARGIN = { bare: 12, left: 56, right: 16, foot: 28, label: 22 };

/** @type {CanvasRenderingContext2D | null} */
let context = null;

/** @param {number} size @returns {import("./labels.js").Measure} */
function measure(size) {
  return (text) => {
    const pen = (context ??= /** @type {any} */ (
      document.createElement("canvas").getContext("2d")
    ));
    pen.font = `${size}px ${FONT}`;
    return Math.max(...text.split("\n").map((line) => pen.measureText(line).width));
  };
}
const [tickWidth, labelWidth] = [measure(11), measure(12)];

/** @param {Chart} chart @param {number} width @returns {Chart & {left: number, foot: number}} */
export function fitted(chart, width) {
  const [x, y] = [{ ...chart.x }, { ...chart.y }];
  if (y.repeated && width < NARROW) y.hidden = true;
  const frame = chart.height - MARGIN.foot - (x.label ? MARGIN.label : 0);
  y.label &&= wrap(y.label, frame + 12, labelWidth);
  let left = y.hidden ? MARGIN.bare : MARGIN.left;
  if (y.ticks?.length && !y.hidden) {
    const spacing = frame * closest(y.ticks, ends(chart.marks, y, Y_COLUMNS));
    const labels = rowLabels(texts(y.ticks), spacing, LABELS_SHARE * width, tickWidth);
    y.ticks = y.ticks.map(([at], n) => [at, labels[n]]);
    const title = y.label ? 9 + LINE * lineCount(y.label) : 0;
    left = Math.max(left, 10 + title + Math.max(...labels.map(tickWidth)));
  }
  const length = width - left - MARGIN.right;
  x.label &&= wrap(x.label, length + MARGIN.right, labelWidth);
  let deeper = LINE * (lineCount(x.label ?? "") - 1);
  if (x.ticks?.length && !x.hidden) {
    const range = ends(chart.marks, x, X_COLUMNS);
    const spacing = length * closest(x.ticks, range);
    const [labels, slant] = columnLabels(texts(x.ticks), spacing, length, tickWidth);
    const [sine, cosine] = [Math.sin(slant), Math.cos(slant)];
    const depths = labels.map((text) => sine * tickWidth(text) + cosine * LINE * lineCount(text));
    deeper += Math.max(...depths) - LINE;
    // A slanted label ends at its tick, and may begin left of the frame.
    for (const [n, [at]] of slant ? x.ticks.entries() : []) {
      const reach = cosine * (tickWidth(labels[n]) + LINE);
      const share = (at - range.start) / (range.end - range.start);
      if (share >= 0) left = Math.max(left, reach - share * (length - reach / 2));
    }
    Object.assign(x, { slant, ticks: x.ticks.map(([at], n) => [at, labels[n]]) });
  }
  const height = chart.height + Math.ceil(deeper);
  return { ...chart, x, y, height, left: Math.ceil(left), foot: height - frame };
}

/** @param {[number, string][]} ticks */
const texts = (ticks) => ticks.map(([, text]) => text);

/** The least distance between two ticks, as a share of the axis. @param {[number, string][]} ticks @param {{start: number, end: number}} range */
function closest(ticks, { start, end }) {
  const places = ticks.map(([at]) => at).sort((a, b) => a - b);
  return Math.min(1, ...places.slice(1).map((at, n) => (at - places[n]) / (end - start)));
}
