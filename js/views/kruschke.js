// Kruschke plots under their controls, computed here so that they answer while the kernel is busy.
// The layout is that of jbayes/widgets/views/kruschke.py, which draws the saved picture.

import { mark } from "../marks.js";
import { hdi, percent, plain, shareBelow, written } from "../numbers.js";

/**
 * @typedef {object} Card
 * @property {Float64Array} ordered
 * @property {Mark} bars
 * @property {Record<string, number>} points
 * @property {number | null} scale
 * @property {number | null} ref
 * @property {number[] | null} rope
 */

/** @type {Script} */
export function draw(page, state) {
  const typed = [state.rope_low, state.rope_high];
  const rope = typed.includes(null) ? null : typed.sort((a, b) => a - b);
  const charts = page.charts.map((chart, n) => {
    /** @type {Card | null} */
    const card = page.data[n];
    if (!card) return chart;
    const set = { ...card, ref: state.ref ?? card.ref, rope: rope ?? card.rope };
    return annotated(chart, set, state.mass, state.point);
  });
  return { ...page, charts };
}

/** @param {Chart} chart @param {Card} card @param {number} mass @param {string} point @returns {Chart} */
function annotated(chart, card, mass, point) {
  const { ordered, bars, ref, rope, scale } = card;
  const [low, high] = hdi(ordered, mass / 100);
  const [start, end] = ends(card);
  const number = (/** @type {number} */ value) =>
    written(value, scale ?? (value % 1 ? value : 100));
  /** @param {string} words @param {number} at @param {number} y @param {string} colour */
  const label = (words, at, y, colour) => {
    const half = Math.min(words.length / 72, 0.5) * (end - start);
    const x = Math.min(Math.max(at, start + half), end - half);
    return mark("text", { x, y, text: [words] }, { colour });
  };
  const part = (/** @type {boolean} */ inside) => {
    const { left, right } = bars.columns;
    const top = /** @type {Float64Array} */ (bars.columns.top).map((height, n) =>
      (right[n] >= low && left[n] <= high) === inside ? height : NaN,
    );
    return { ...bars, columns: { ...bars.columns, top }, alpha: inside ? bars.alpha : 0.35 };
  };
  const ink = { colour: "ink" };
  const marks = [
    part(false),
    part(true),
    mark("segments", { x0: low, x1: high, y0: -0.09, y1: -0.09 }, { ...ink, size: 3.5 }),
    mark(
      "points",
      { x: card.points[point], y: -0.09 },
      { ...ink, size: 9, tips: { [point]: "x" } },
    ),
    label(`${mass}% HDI  ${number(low)} to ${number(high)}`, (low + high) / 2, -0.25, "ink"),
  ];
  let lane = 1.16;
  if (ref !== null) {
    const [below, above] = [shareBelow(ordered, ref), 1 - shareBelow(ordered, ref, true)];
    const style = { colour: "contrast", dashed: true };
    marks.push(mark("segments", { x0: ref, x1: ref, y0: 0, y1: 1.04 }, style));
    marks.push(
      label(`${percent(below)} < ${plain(ref)} < ${percent(above)}`, ref, lane, "contrast"),
    );
    lane += 0.19;
  }
  if (rope !== null) {
    const [left, right] = rope;
    const within = shareBelow(ordered, right, true) - shareBelow(ordered, left);
    marks.push(
      mark("bars", { left, right, bottom: 0, top: 1.04 }, { colour: "teal", alpha: 0.25 }),
    );
    marks.push(label(`${percent(within)} in ROPE`, (left + right) / 2, lane, "teal"));
    lane += 0.19;
  }
  return {
    ...chart,
    marks,
    x: { ...chart.x, low: start, high: end },
    y: { ...chart.y, high: lane - 0.08 },
    subtitle: `${point} ${number(card.points[point])}`,
  };
}

/** @param {Card} card */
function ends({ bars: { columns }, ref, rope }) {
  const [low, high] = [columns.left[0], columns.right.at(-1)];
  const reach = 1.5 * (high - low);
  const extra = [ref ?? low, ...(rope ?? [])].filter(
    (at) => at >= low - reach && at <= high + reach,
  );
  const [start, end] = [Math.min(low, ...extra), Math.max(high, ...extra)];
  return [start - 0.04 * (end - start), end + 0.04 * (end - start)];
}
