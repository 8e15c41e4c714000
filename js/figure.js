// One chart on the page: a Bokeh plot under a heading and a legend in HTML, which wrap and so
// never cover the data.

import { axis } from "./axes.js";
import { fill, make, setText } from "./dom.js";
import { tipAt } from "./hover.js";
import { AREAS, X_COLUMNS, Y_COLUMNS, ends, glyph, table } from "./marks.js";

/** The Bokeh views that have been built and not yet removed. @type {Set<any>} */
export const alive = new Set();

/** @param {any} view */
function discard(view) {
  view?.remove();
  alive.delete(view);
}

export class Figure {
  title = make("b");
  subtitle = make("span");
  legend = make("div", "jb-legend");
  host = make("div", "jb-plot");
  tip = make("div", "jb-tip");
  el = make("figure", "jb-chart", make("figcaption", "", this.title, this.subtitle, this.legend));
  /** @type {Chart | undefined} */ chart;
  /** @type {any} */ view;
  structure = "";

  /** @param {any} Bokeh */
  constructor(Bokeh) {
    this.Bokeh = Bokeh;
    this.el.append(make("div", "jb-frame", this.host, this.tip));
    this.host.role = "img";
    this.host.onpointermove = (event) => this.hover(event);
    this.host.onpointerleave = () => this.tip.replaceChildren();
  }

  /** @param {Chart} chart @param {Colours} colours @param {boolean} legend */
  async show(chart, colours, legend) {
    setText(this.title, chart.title ?? "");
    setText(this.subtitle, chart.subtitle ?? "");
    showLegend(this.legend, legend ? chart.marks : [], colours);
    this.el.classList.toggle("jb-wide", Boolean(chart.wide));
    this.host.style.height = `${chart.height}px`;
    this.host.ariaLabel = [chart.title, chart.y.label, chart.x.label].filter(Boolean).join(", ");
    const structure = JSON.stringify([
      [chart.x, chart.y].map((axis) => ({ ...axis, low: 0, high: 0 })),
      chart.marks.map((mark) => ({ ...mark, columns: 0, legend: 0, tips: 0 })),
      [chart.height, colours],
    ]);
    const before = structure === this.structure ? this.chart : undefined;
    const plot = before ? this.view.model : build(this.Bokeh.Models, chart, colours);
    chart.marks.forEach((mark, n) => {
      if (mark !== before?.marks[n]) plot.renderers[n].data_source.data = table(mark);
    });
    plot.x_range.setv(ends(chart.marks, chart.x, X_COLUMNS));
    plot.y_range.setv(ends(chart.marks, chart.y, Y_COLUMNS));
    [this.chart, this.structure] = [chart, structure];
    if (before) return;
    const view = await this.Bokeh.require("core/build_views").build_view(plot);
    discard(this.view);
    alive.add((this.view = view));
    view.build(this.host);
  }

  /** @param {PointerEvent} event */
  hover({ clientX, clientY }) {
    if (!this.view || !this.chart) return;
    const { left, top, width, height } = this.host.getBoundingClientRect();
    const [across, up] = [clientX - left, clientY - top];
    this.tip.replaceChildren(...tipAt(this.chart.marks, this.view, across, up));
    const { offsetWidth, offsetHeight } = this.tip;
    const x = across + 14 + offsetWidth < width ? across + 14 : across - 14 - offsetWidth;
    const y = Math.min(up + 8, height - offsetHeight);
    this.tip.style.translate = `${Math.max(x, 0)}px ${Math.max(y, 0)}px`;
  }

  remove() {
    discard(this.view);
    this.el.remove();
  }
}

/** @param {HTMLElement} element @param {Mark[]} marks @param {Colours} colours */
export function showLegend(element, marks, colours) {
  const named = new Map(marks.filter((mark) => mark.legend).map((mark) => [mark.legend, mark]));
  const keys = [...named.values()].map((mark) => ({ ...mark, columns: 0 }));
  fill(element, [keys, colours], () =>
    keys.map(({ kind, marker, dashed, colour, alpha, size, legend }) => {
      const area = AREAS.includes(kind);
      const shape = area ? "area" : kind === "points" ? marker : dashed ? "dashed" : "line";
      const swatch = make("i", `jb-${shape}`);
      swatch.style.color = colours[colour];
      if (shape === "line") swatch.style.borderTopWidth = `${Math.max(size, 2)}px`;
      swatch.style.opacity = `${Math.max(alpha, area ? 0.25 : 0.7)}`;
      return make("span", "", swatch, legend);
    }),
  );
}

/** @param {any} models Bokeh's @param {Chart} chart @param {Colours} colours */
function build(models, chart, colours) {
  const [x, y] = [chart.x, chart.y].map((spec, up) =>
    axis(models, spec, colours, up > 0, chart.height),
  );
  const scale = (/** @type {Axis} */ spec) =>
    new models[spec.scale === "log" ? "LogScale" : "LinearScale"]();
  const grid = { axis: y, dimension: 1, grid_line_color: colours.muted, grid_line_alpha: 0.16 };
  return new models.Plot({
    ...{ height: chart.height, sizing_mode: "stretch_width", toolbar_location: null, title: null },
    ...{ background_fill_color: null, border_fill_color: null, outline_line_color: null },
    ...{ min_border: 6, min_border_right: 16, min_border_left: chart.y.hidden ? 12 : 56 },
    ...{ x_range: new models.Range1d(), y_range: new models.Range1d() },
    ...{ x_scale: scale(chart.x), y_scale: scale(chart.y) },
    below: chart.x.hidden ? [] : [x],
    left: chart.y.hidden ? [] : [y],
    center: chart.y.hidden ? [] : [new models.Grid(grid)],
    renderers: chart.marks.map(
      (mark) =>
        new models.GlyphRenderer({
          data_source: new models.ColumnDataSource(),
          // At this level, a long label may run into the margin.
          level: mark.kind === "text" ? "annotation" : "glyph",
          glyph: glyph(models, mark, colours[mark.colour]),
        }),
    ),
  });
}
