import assert from "node:assert/strict";
import { test } from "node:test";

import { read } from "../../js/controls.js";
import { X_COLUMNS, ends, table } from "../../js/marks.js";
import { draw } from "../../js/views/lookup.js";

test("a control's value is kept within its options and its ends", () => {
  const select = { kind: "select", key: "k", value: "a", options: ["a", "b"] };
  const chosen = [{}, { k: "b" }, { k: "gone" }].map((state) => read(select, state));
  assert.deepEqual(chosen, ["a", "b", "a"]);
  const slider = { kind: "slider", key: "k", value: 5, low: 0, high: 9 };
  const moved = [{}, { k: 0 }, { k: -1 }, { k: 99 }].map((state) => read(slider, state));
  assert.deepEqual(moved, [5, 0, 0, 9]);
});

test("a number stands for a column, and lines may share their x", () => {
  const bars = table({ kind: "bars", columns: { bottom: 0, top: [1, 2], left: null } });
  assert.deepEqual(bars, { bottom: [0, 0], top: [1, 2], left: [NaN, NaN] });
  assert.deepEqual(table({ kind: "vline", columns: { x: 3 } }), { x: [3] });
  const x = [0, 1, 2];
  assert.deepEqual(table({ kind: "lines", columns: { x, y: [x, x] } }).x, [x, x]);
});

test("an axis takes the ends that it lacks from the finite values", () => {
  const marks = [{ columns: { x: [0, NaN, 50], y: [999] } }, { columns: { right: 100 } }];
  assert.deepEqual(ends(marks, {}, X_COLUMNS), { start: -4, end: 104 });
  assert.deepEqual(ends(marks, { low: 0 }, X_COLUMNS), { start: 0, end: 104 });
  assert.deepEqual(ends([{ columns: { x: 0 } }], {}, X_COLUMNS), { start: -0.5, end: 0.5 });
});

test("a lookup follows its slider, and shares the marks that stay", () => {
  const marks = [{ columns: { y: [] } }, { columns: { y: [7] } }];
  const page = {
    charts: [{ title: "", marks }],
    controls: [{ key: "k", low: 50, step: 10 }],
    data: [
      { control: "k", values: ["a", "b", "c"], lengths: null, path: [0, "title"] },
      { control: "k", values: [4, 5], lengths: [0, 1, 2], path: [0, "marks", 0, "columns", "y"] },
    ],
  };
  const [chart] = draw(page, { k: 60 }).charts;
  assert.deepEqual([chart.title, chart.marks[0].columns.y], ["b", [4]]);
  assert.equal(chart.marks[1], marks[1]);
  assert.deepEqual(page.charts, [{ title: "", marks: [{ columns: { y: [] } }, marks[1]] }]);
});
