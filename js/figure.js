// One chart on the page: a Bokeh plot under a heading and a legend in HTML, which wrap and so
// never cover the data.

import { axis } from "./axes.js";
import { fill, make, setText } from "./dom.js";
import { MARGIN, fitted } from "./fitting.js";
import { tipAt } from "./hover.js";
import { X_COLUMNS, Y_COLUMNS, ends, glyph, keyShape, legendKeys, table } from "./marks.js";
import { isZoomed, saveWithHeading, setEnds, toolbar } from "./tools.js";

/** The Bokeh views that have been built and not yet removed. @type {Set<any>} */
export const alive = new Set();

export class Figure {
  title = make("b");
  subtitle = make("span");
  legend = make("div", "jb-legend");
  host = make("div", "jb-plot");
  tools = make("div", "jb-tools");
  tip = make("div", "jb-tip");
  el = make("figure", "jb-chart", make("figcaption", "", this.title, this.subtitle, this.legend));
  /** What was asked for. @type {[Chart, Colours] | undefined} */ wanted;
  /** What is drawn, with its labels fitted to the width. @type {Chart | undefined} */ chart;
  /** @type {any} */ view;
  /** The plot's view and then, once it has been called for, its toolbar's. @type {any[]} */
  views = [];
  structure = "";
  subject = "";
  width = 0;
  drawing = Promise.resolve();

  /** @param {any} Bokeh */
  constructor(Bokeh) {
    this.Bokeh = Bokeh;
    this.el.append(make("div", "jb-frame", this.host, this.tools, this.tip));
    this.host.role = "img";
    this.host.ondblclick = () => this.view?.reset();
    // A page has many charts, and few of their buttons are ever seen.
    for (const name of ["pointerenter", "focusin"]) {
      this.el.addEventListener(name, () => this.inTurn(() => this.addButtons()));
    }
    this.resizes = new ResizeObserver(([{ contentRect }]) => {
      if (!contentRect.width || Math.abs(contentRect.width - this.width) < 1) return;
      this.width = contentRect.width;
      this.inTurn(() => this.draw());
    });
    this.resizes.observe(this.host);
  }

  /** @param {Chart} chart @param {Colours} colours @param {boolean} legend */
  show(chart, colours, legend) {
    setText(this.title, chart.title ?? "");
    setText(this.subtitle, chart.subtitle ?? "");
    showLegend(this.legend, legend ? chart.marks : [], colours);
    this.el.classList.toggle("jb-wide", Boolean(chart.wide));
    this.el.classList.toggle("jb-named", Boolean(chart.y.ticks));
    this.host.ariaLabel = [chart.title, chart.y.label, chart.x.label].filter(Boolean).join(", ");
    this.wanted = [chart, colours];
    return this.inTurn(() => this.draw());
  }

  /** Bokeh builds its views by promises, so one job waits for the last. @param {() => unknown} job */
  inTurn(job) {
    return (this.drawing = this.drawing.then(async () => void (await job())).catch(reportError));
  }

  async draw() {
    if (!this.wanted) return;
    const [asked, colours] = this.wanted;
    const chart = fitted(asked, (this.width ||= this.host.clientWidth) || 400);
    const structure = JSON.stringify([
      [chart.x, chart.y].map((axis) => ({ ...axis, low: 0, high: 0 })),
      chart.marks.map((mark) => ({ ...mark, columns: 0, legend: 0, tips: 0, name: 0 })),
      [chart.height, colours],
    ]);
    const [old, subject] = [this.view?.model, subjectOf(asked)];
    const before = structure === this.structure ? this.chart : undefined;
    const plot = before ? old : this.plot(chart, colours);
    chart.marks.forEach((mark, n) => {
      if (mark !== before?.marks[n]) plot.renderers[n].data_source.data = table(mark);
    });
    const same = subject === this.subject ? old : undefined;
    setEnds(plot.x_range, ends(chart.marks, chart.x, X_COLUMNS), same?.x_range);
    setEnds(plot.y_range, ends(chart.marks, chart.y, Y_COLUMNS), same?.y_range);
    plot.setv({ min_border_left: chart.left, min_border_bottom: chart.foot });
    Object.assign(this, { chart, structure, subject });
    this.host.style.height = `${chart.height}px`;
    if (!before) {
      this.view = await this.build(plot, this.host, true);
      // The buttons show which chart has the focus.
      this.view.canvas_view.events_el.style.outline = "none";
      const note = () => this.noteZoom();
      for (const range of [plot.x_range, plot.y_range]) this.view.connect(range.change, note);
    }
    saveWithHeading(this.view, chart, colours);
    if (this.noteZoom() || this.el.matches(":hover")) await this.addButtons();
  }

  /** @param {any} model @param {HTMLElement} parent @param {boolean} replace */
  async build(model, parent, replace) {
    const view = await this.Bokeh.require("core/build_views").build_view(model);
    if (replace) this.discard();
    this.views.push(view);
    alive.add(view);
    view.build(parent);
    return view;
  }

  async addButtons() {
    if (this.views.length === 1) await this.build(this.view.model.toolbar, this.tools, false);
  }

  /** The buttons stay in sight while a part of the chart is not. */
  noteZoom() {
    const { x_range, y_range } = this.view.model;
    return this.el.classList.toggle("jb-zoomed", [x_range, y_range].some(isZoomed));
  }

  /** @param {Chart} chart @param {Colours} colours */
  plot(chart, colours) {
    const models = this.Bokeh.Models;
    const [x, y] = [chart.x, chart.y].map((spec, up) =>
      axis(models, spec, colours, up > 0, chart.height),
    );
    const scale = (/** @type {Axis} */ spec) =>
      new models[spec.scale === "log" ? "LogScale" : "LinearScale"]();
    const grid = { axis: y, dimension: 1, grid_line_color: colours.muted, grid_line_alpha: 0.16 };
    const renderers = chart.marks.map(
      (mark) =>
        new models.GlyphRenderer({
          data_source: new models.ColumnDataSource(),
          // At this level, a long label may run into the margin.
          level: mark.kind === "text" ? "annotation" : "glyph",
          glyph: glyph(models, mark, colours[mark.colour]),
        }),
    );
    return new models.Plot({
      ...{ height: chart.height, sizing_mode: "stretch_width", title: null, renderers },
      ...{ background_fill_color: null, border_fill_color: null, outline_line_color: null },
      ...{ min_border: 6, min_border_right: MARGIN.right, toolbar_location: null },
      ...{ x_range: new models.Range1d(), y_range: new models.Range1d() },
      ...{ x_scale: scale(chart.x), y_scale: scale(chart.y) },
      toolbar: toolbar(models, chart, renderers, (across, up) => this.hover(across, up)),
      below: chart.x.hidden ? [] : [x],
      left: chart.y.hidden ? [] : [y],
      center: chart.y.hidden ? [] : [new models.Grid(grid)],
    });
  }

  /** @param {number} across @param {number} up */
  hover(across, up) {
    if (!this.view || !this.chart) return;
    this.tip.replaceChildren(...tipAt(this.chart, this.view, across, up));
    const { offsetWidth, offsetHeight } = this.tip;
    const x = across + 14 + offsetWidth < this.width ? across + 14 : across - 14 - offsetWidth;
    const y = Math.min(up + 8, this.chart.height - offsetHeight);
    this.tip.style.translate = `${Math.max(x, 0)}px ${Math.max(y, 0)}px`;
  }

  discard() {
    for (const view of this.views.splice(0)) {
      view.remove();
      alive.delete(view);
    }
    this.tip.replaceChildren();
  }

  remove() {
    this.wanted = undefined;
    this.resizes.disconnect();
    this.el.remove();
    this.inTurn(() => this.discard());
  }
}

/** What a chart is of. A zoom lasts while this does. @param {Chart} chart */
function subjectOf({ title, x, y, marks }) {
  const axes = [x, y].map(({ label, scale, ticks }) => [label, scale, ticks]);
  return JSON.stringify([title, axes, Object.keys(marks[0]?.tips ?? {})]);
}

/** @param {HTMLElement} element @param {Mark[]} marks @param {Colours} colours */
export function showLegend(element, marks, colours) {
  const keys = legendKeys(marks);
  fill(element, [keys, colours], () =>
    keys.map((mark) => {
      const { shape, opacity, thickness } = keyShape(mark);
      const swatch = make("i", `jb-${shape}`);
      Object.assign(swatch.style, { color: colours[mark.colour], opacity });
      if (shape === "line") swatch.style.borderTopWidth = `${thickness}px`;
      return make("span", "", swatch, mark.legend);
    }),
  );
}
