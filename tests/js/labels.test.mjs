import assert from "node:assert/strict";
import { test } from "node:test";

import { columnLabels, distinct, rowLabels, wrap } from "../../js/labels.js";
import { dateText, grouped } from "../../js/numbers.js";

const width = (text) => 6 * text.length;
const ANSWERS = [
  "Very satisfied with the service received",
  "Very dissatisfied with the service received",
  "Annual household income before tax, below 20,000 a year",
  "Annual household income before tax, above 20,000 a year",
  "サービスにとても満足していると回答した人",
  "サービスにとても満足していないと回答した人",
];

test("labels are shortened as the kernel shortens them", () => {
  assert.deepEqual(distinct(ANSWERS.slice(0, 2), 12), ["Very satisf…", "Very dissat…"]);
  const incomes = ["Household income below 20k", "Household income above 20k", "Refused"];
  assert.deepEqual(distinct(incomes, 15), ["House…below 20k", "House…above 20k", "Refused"]);
});

test("labels stay distinct in any room", () => {
  for (let room = 10; room < 400; room += 7) {
    const rows = rowLabels(ANSWERS, 16, room, width);
    const [columns] = columnLabels(ANSWERS, room / 2, 3 * room, width);
    for (const labels of [rows, columns]) assert.equal(new Set(labels).size, ANSWERS.length);
  }
});

test("lines break between words, and within a word only if they must", () => {
  assert.equal(wrap("one two three", 45, width), "one two\nthree");
  assert.equal(wrap("abcdefghij", 24, width), "abcd\nefgh\nij");
});

test("ticks have separators unless they may be years, and dates are as fine as they need", () => {
  const written = (ticks, write) => ticks.map((at) => write(at, ticks));
  assert.deepEqual(written([-5000, 1e6], grouped), ["−5,000", "1,000,000"]);
  assert.deepEqual(written([1950, 2000], grouped), ["1950", "2000"]);
  assert.deepEqual(written([5e-5, 1e-4], grouped), ["0.00005", "0.0001"]);
  assert.deepEqual(written([0, 365], dateText), ["1970", "1971"]);
  assert.deepEqual(written([0, 31], dateText), ["Jan 1970", "Feb 1970"]);
  assert.equal(dateText(1.25), "2 Jan 1970 06:00");
});
