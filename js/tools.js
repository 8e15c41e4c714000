// Bokeh's tools on a chart: zoom, reset, save and hover.

import { picture } from "./picture.js";

/**
 * @param {any} models Bokeh's @param {Chart} chart @param {any[]} renderers
 * @param {(across: number, up: number) => void} hover
 */
export function toolbar(models, chart, renderers, hover) {
  // Along a hidden axis there is nothing to read.
  const zoom = new models.BoxZoomTool({ dimensions: chart.y.hidden ? "width" : "auto" });
  zoom.overlay.setv({ fill_color: "gray", fill_alpha: 0.15, line_color: "gray", line_width: 1 });
  // Bokeh's tooltips need a direct hit, and pile up where marks overlap: hover.js picks the nearest.
  const execute = (/** @type {any[]} */ ...[, { geometry }]) => hover(geometry.sx, geometry.sy);
  const tips = { tooltips: null, renderers: renderers.slice(0, 1), callback: { execute } };
  return new models.Toolbar({
    tools: [zoom, new models.ResetTool(), new models.SaveTool(), new models.HoverTool(tips)],
    // A finger must be able to scroll past a chart.
    active_drag: matchMedia("(pointer: coarse)").matches ? null : zoom,
    ...{ logo: null, location: "above" },
  });
}

/**
 * Have Save give the whole chart. Bokeh knows nothing of its title, legend and background.
 * @param {any} view a plot's @param {Chart} chart @param {Colours} colours
 */
export function saveWithHeading(view, chart, colours) {
  const name = chart.title || chart.y.label || chart.x.label || "chart";
  const save = view.model.toolbar.tools.find((/** @type {any} */ { type }) => type === "SaveTool");
  save.filename = `${name.replace(/\s/g, " ")}.png`;
  view.export = () => {
    const plot = Object.getPrototypeOf(view).export.call(view).canvas;
    const paper = getComputedStyle(view.el).getPropertyValue("--paper");
    const canvas = picture(plot, view.bbox.width, chart, { ...colours, paper });
    return { to_blob: () => new Promise((done) => canvas.toBlob(done)) };
  };
}

/**
 * Give a range new ends, to which Reset goes back.
 * @param {any} range @param {{start: number, end: number}} ends
 * @param {any} before the range that showed the same thing until now, whose zoom stays
 */
export function setEnds(range, ends, before) {
  const { start, end } = before && isZoomed(before) ? before : ends;
  range.setv({ start, end, reset_start: ends.start, reset_end: ends.end });
}

/** @param {any} range */
export const isZoomed = ({ start, end, reset_start, reset_end }) =>
  start !== reset_start || end !== reset_end;
