// The body of one tab: it shows a page, changing as little as it can.

import { Controls } from "./controls.js";
import { button, fill, make, withCode } from "./dom.js";
import { Figure, showLegend } from "./figure.js";

export class Sheet {
  legend = make("div", "jb-legend");
  grid = make("div");
  rest = make("div", "jb-rest");
  /** @type {Figure[]} */ figures = [];

  /** @param {any} Bokeh @param {(control: Control, value: any) => void} change */
  constructor(Bokeh, change) {
    this.Bokeh = Bokeh;
    this.controls = new Controls(change);
    this.el = make("div", "jb-sheet", this.controls.el, this.legend, this.grid, this.rest);
    this.el.role = "tabpanel";
  }

  /** @param {Page} page @param {State} state @param {Record<string, string>} colours */
  async show(page, state, colours) {
    const { charts, table, problems, notes, code, html } = page;
    // A request that failed must leave the controls with which to take it back.
    if (page.controls.length || !problems.length) this.controls.show(page.controls, state);
    fill(this.rest, [table, problems, notes, code, html], () => [
      ...(html ? [Object.assign(make("div", "jb-html"), { innerHTML: html })] : []),
      ...(table ? [tabulate(table)] : []),
      ...problems.map((words) => make("p", "jb-problem", ...withCode(words))),
      ...notes.map((words) => make("p", "jb-note", ...withCode(words))),
      ...(code ? [copyable(code)] : []),
    ]);
    // Small multiples share one legend.
    const keys = new Set(
      charts.map(({ marks }) => `${marks.map((m) => m.legend).filter(Boolean)}`),
    );
    const common = page.layout !== "halves" || (charts.length > 1 && keys.size === 1);
    showLegend(this.legend, common ? charts.flatMap((chart) => chart.marks) : [], colours);
    this.grid.className = `jb-grid jb-${page.layout}`;
    this.figures.splice(charts.length).forEach((figure) => figure.remove());
    while (this.figures.length < charts.length) {
      this.figures.push(new Figure(this.Bokeh));
      this.grid.append(this.figures[this.figures.length - 1].el);
    }
    const shown = charts.map((chart, n) => {
      const [figure, triangle] = [this.figures[n], page.layout === "triangle"];
      const row = Math.floor((Math.sqrt(8 * n + 1) - 1) / 2);
      const column = n - (row * (row + 1)) / 2;
      // The grid's first column is room for labels, which the first chart of each row takes in.
      const cell = `${row + 1} / ${column ? column + 2 : 1} / auto / ${column + 3}`;
      figure.el.style.gridArea = triangle ? cell : "";
      const y = { ...chart.y, repeated: triangle && column > 0 };
      return figure.show({ ...chart, y }, colours, !common);
    });
    await Promise.all(shown);
    // What is on the screen, for tests and for anyone curious about the numbers.
    Object.assign(this.el, { page, figures: this.figures });
  }

  remove() {
    this.figures.splice(0).forEach((figure) => figure.remove());
  }
}

/** @param {NonNullable<Page["table"]>} table */
function tabulate({ head, rows, flagged }) {
  const body = rows.map(([label, ...cells]) =>
    make("tr", "", make("th", "", label), ...cells.map((cell) => make("td", "", cell))),
  );
  for (const [row, column] of flagged) body[row].children[column].className = "jb-flagged";
  const top = make("thead", "", make("tr", "", ...head.map((name) => make("th", "", name))));
  const table = make("table", "", top, make("tbody", "", ...body));
  table.style.setProperty("--numbers", `${head.length - 1}`);
  return make("div", "jb-table", table);
}

/** @param {string} code */
function copyable(code) {
  const text = make("pre", "", code);
  const copy = button("Copy", () => {
    // The clipboard's own interface is missing from pages that are served over plain HTTP.
    getSelection()?.selectAllChildren(text);
    if (document.execCommand("copy")) copy.textContent = "Copied";
  });
  return make("div", "jb-code", text, copy);
}
