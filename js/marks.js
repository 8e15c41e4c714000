// A page's marks as Bokeh's data sources, ranges and glyphs.

export const X_COLUMNS = ["x", "x0", "x1", "left", "right"];
export const Y_COLUMNS = ["y", "y0", "y1", "low", "high", "bottom", "top"];
export const AREAS = ["band", "bars", "vband"];
export const FONT = '-apple-system, BlinkMacSystemFont, "Segoe UI", Roboto, Arial, sans-serif';

/** A mark's columns, all of one length. @param {Mark} mark @returns {Record<string, any[]>} */
export function table({ kind, columns }) {
  const isColumn = (/** @type {any} */ value) => value !== null && typeof value === "object";
  const lead = kind === "lines" ? columns.y : Object.values(columns).find(isColumn);
  const repeated = (/** @type {string} */ name, /** @type {any} */ value) =>
    !isColumn(value) || (kind === "lines" && name === "x" && !isColumn(value[0]));
  return Object.fromEntries(
    Object.entries(columns).map(([name, value]) => [
      name,
      repeated(name, value) ? Array(lead?.length ?? 1).fill(value ?? NaN) : value,
    ]),
  );
}

/** The ends of an axis. @param {Mark[]} marks @param {Axis} axis @param {string[]} names */
export function ends(marks, axis, names) {
  let [low, high] = [Infinity, -Infinity];
  const [to, back] = axis.scale === "log" ? [Math.log10, (at = 0) => 10 ** at] : [Number, Number];
  const visit = (/** @type {any} */ value) => {
    const at = typeof value === "number" ? to(value) : NaN;
    if (Number.isFinite(at)) [low, high] = [Math.min(low, at), Math.max(high, at)];
    else if (value?.forEach) value.forEach(visit);
  };
  if (axis.low == null || axis.high == null) {
    for (const { columns } of marks) names.forEach((name) => visit(columns[name]));
  }
  if (low > high) [low, high] = [0, 1];
  const margin = 0.04 * (high - low) || Math.abs(low) / 100 || 0.5;
  return { start: axis.low ?? back(low - margin), end: axis.high ?? back(high + margin) };
}

/** @param {any} models Bokeh's @param {Mark} mark @param {string} color */
export function glyph(models, { kind, alpha, size, dashed, marker, align, lift }, color) {
  const line = {
    ...{ line_color: color, line_alpha: alpha, line_width: size },
    ...{ line_dash: dashed ? [4, 3] : [], line_join: "round" },
  };
  const fill = { fill_color: color, fill_alpha: alpha };
  const area = { ...fill, line_color: null };
  const outline = { ...line, line_width: 1.3, fill_color: null };
  const point = {
    circle: area,
    ring: outline,
    tick: { ...outline, marker: "dash", angle: Math.PI / 2 },
  }[marker];
  const text = {
    ...{ text_color: color, text_font: FONT, text_font_size: "11px" },
    ...{ text_align: align, text_baseline: "middle", y_offset: -lift },
  };
  /** @type {[string, Record<string, string>, object]} */
  const [name, fields, style] = /** @type {any} */ ({
    line: ["Line", { x: "x", y: "y" }, line],
    lines: ["MultiLine", { xs: "x", ys: "y" }, line],
    band: ["VArea", { x: "x", y1: "low", y2: "high" }, fill],
    bars: ["Quad", { left: "left", right: "right", bottom: "bottom", top: "top" }, area],
    points: ["Scatter", { x: "x", y: "y" }, { size, ...point }],
    segments: ["Segment", { x0: "x0", y0: "y0", x1: "x1", y1: "y1" }, line],
    text: ["Text", { x: "x", y: "y", text: "text" }, text],
    vline: ["VSpan", { x: "x" }, line],
    hline: ["HSpan", { y: "y" }, line],
    vband: ["VStrip", { x0: "left", x1: "right" }, area],
  })[kind];
  const bound = Object.entries(fields).map(([property, field]) => [property, { field }]);
  return new models[name]({ ...Object.fromEntries(bound), ...style });
}

/** One mark for each entry of the legend. @param {Mark[]} marks */
export function legendKeys(marks) {
  const named = new Map(marks.filter((mark) => mark.legend).map((mark) => [mark.legend, mark]));
  return [...named.values()].map((mark) => ({ ...mark, columns: {} }));
}

/** What stands for a mark in a legend. Faint and thin marks are made plain. @param {Mark} mark */
export function keyShape({ kind, marker, dashed, alpha, size }) {
  if (AREAS.includes(kind)) return { shape: "area", opacity: Math.max(alpha, 0.25), thickness: 9 };
  const shape = kind === "points" ? marker : dashed ? "dashed" : "line";
  return { shape, opacity: Math.max(alpha, 0.7), thickness: Math.max(size, 2) };
}
