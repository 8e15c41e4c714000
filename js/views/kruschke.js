// Kruschke plots under their controls, computed here so that they answer while the kernel is busy.
// The marks and their places come with each card, from jbayes/widgets/views/kruschke.py.

import { formatNumber, grouped, percent, shareBelow } from "../numbers.js";

/**
 * @typedef {object} Card
 * @property {Float64Array} ordered
 * @property {Mark} bars
 * @property {Record<string, number>} points
 * @property {number | null} scale
 * @property {number} table_scale
 * @property {number[]} percents
 * @property {number[][]} intervals
 * @property {number | null} ref
 * @property {number[] | null} rope
 * @property {any} layout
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
  return { ...page, charts, table: page.table && withIntervals(page.table, page, state.mass) };
}

const HDI_HEAD = "% HDI from";

/** @param {Card} card @param {number} mass one of the slider's stops */
const hdi = ({ percents, intervals }, mass) => [...intervals[percents.indexOf(mass)]];

/** @param {NonNullable<Page["table"]>} table @param {Page} page @param {number} mass */
function withIntervals(table, { charts, data }, mass) {
  const at = table.head.findIndex((head) => head.endsWith(HDI_HEAD));
  const rows = table.rows.map((row) => {
    /** @type {Card | undefined} */
    const card = data[charts.findIndex(({ title }) => title === row[0])];
    if (!card) return row;
    return row.toSpliced(
      at,
      2,
      ...hdi(card, mass).map((end) => formatNumber(end, card.table_scale)),
    );
  });
  return { ...table, head: table.head.with(at, `${mass}${HDI_HEAD}`), rows };
}

/** @param {Chart} chart @param {Card} card @param {number} mass @param {string} point @returns {Chart} */
function annotated(chart, card, mass, point) {
  const { ordered, bars, ref, rope, scale, layout } = card;
  const [low, high] = hdi(card, mass);
  const [start, end] = ends(card);
  /** @param {number} value */
  const number = (value) => formatNumber(value, scale ?? (value % 1 ? value : 100));
  /** @param {string} name @param {Mark["columns"]} columns */
  const placed = (name, columns) => withColumns(layout.marks[name], columns);
  /** @param {string} name @param {number} at @param {State} fields */
  const label = (name, at, fields, columns = {}) => {
    /** @type {string} */
    const template = layout.marks[name].columns.text;
    const text = template.replace(/{(\w+)}/g, (_, field) => fields[field]);
    const half = (Math.min(text.length / layout.letters, 1) * (end - start)) / 2;
    const x = Math.min(Math.max(at, start + half), end - half);
    return placed(name, { x, text: [text], ...columns });
  };
  /** @param {boolean} inside */
  const tops = (inside) => {
    const { left, right, top } = /** @type {Record<string, number[]>} */ (bars.columns);
    return top.map((height, n) => ((right[n] >= low && left[n] <= high) === inside ? height : NaN));
  };
  const marks = [
    withColumns({ ...bars, alpha: layout.outside_alpha }, { top: tops(false) }),
    withColumns(bars, { top: tops(true) }),
    { ...placed("hdi", { x0: low, x1: high }), name: `${mass}% HDI` },
    { ...placed("point", { x: card.points[point] }), name: point },
    label("hdi_label", (low + high) / 2, { mass, low: number(low), high: number(high) }),
  ];
  let labels = 0;
  if (ref !== null) {
    const [below, above] = [shareBelow(ordered, ref), 1 - shareBelow(ordered, ref, true)];
    const sides = { below: percent(below), ref: grouped(ref), above: percent(above) };
    marks.push(placed("ref", { x0: ref, x1: ref, below, above }));
    marks.push(label("ref_label", ref, sides, { y: layout.label_heights[labels++] }));
  }
  if (rope !== null) {
    const [left, right] = rope;
    const share = shareBelow(ordered, right, true) - shareBelow(ordered, left);
    const y = layout.label_heights[labels++];
    marks.push(placed("rope", { left, right, share }));
    marks.push(label("rope_label", (left + right) / 2, { within: percent(share) }, { y }));
  }
  return {
    ...chart,
    marks,
    x: { ...chart.x, low: start, high: end },
    y: { ...chart.y, high: layout.tops[labels] },
    subtitle: `${point} ${number(card.points[point])}`,
  };
}

/** @param {Mark} mark @param {Mark["columns"]} columns @returns {Mark} */
function withColumns(mark, columns) {
  return { ...mark, columns: { ...mark.columns, ...columns } };
}

/** @param {Card} card */
function ends({ bars: { columns }, ref, rope, layout }) {
  const [low, high] = [columns.left[0], columns.right.at(-1)];
  const reach = layout.reach * (high - low);
  const extra = [ref ?? low, ...(rope ?? [])].filter(
    (at) => at >= low - reach && at <= high + reach,
  );
  const [start, end] = [Math.min(low, ...extra), Math.max(high, ...extra)];
  return [start - layout.margin * (end - start), end + layout.margin * (end - start)];
}
