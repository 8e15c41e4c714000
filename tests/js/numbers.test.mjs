import assert from "node:assert/strict";
import { test } from "node:test";

import { formatNumber, parseNumber, percent, plain, shareBelow } from "../../js/numbers.js";

test("numbers are written to the figures that matter", () => {
  assert.equal(formatNumber(1851.237, 12), "1851.2");
  assert.equal(formatNumber(-0.0001, 1), "0.00");
  assert.equal(formatNumber(1_000_000_000.1234, 0.5), "1,000,000,000.123");
  assert.equal(formatNumber(4.2e12, 1e11), "4.200e+12");
  assert.equal(formatNumber(-2), "−2.00");
  assert.equal(formatNumber(NaN), "");
  assert.equal(formatNumber(-Infinity), "−∞");
});

test("ticks lose the noise of binary fractions", () => {
  const ticks = [0.1 + 0.2, -5, 0, 2e7, 1e-5].map((value) => plain(value));
  assert.deepEqual(ticks, ["0.3", "−5", "0", "2e7", "1e−5"]);
});

test("shares of a whole add up to it as written", () => {
  assert.deepEqual([0, 0.0002, 0.1234, 1].map(percent), ["0%", "0.02%", "12.3%", "100%"]);
  for (let count = 5; count < 3996; count++) {
    const [a, b] = [count, 4000 - count].map((n) => parseFloat(percent(n / 4000)));
    assert.ok(Math.abs(a + b - 100) < 1e-9, `${count}`);
  }
});

test("a typed number may have separators, but no decimal comma", () => {
  const good = ["1,000,000", " −1e6 ", "1 000.5", "0", ".5"];
  assert.deepEqual(good.map(parseNumber), [1e6, -1e6, 1000.5, 0, 0.5]);
  for (const text of ["", "1,5", "0,500", "1e999", "ten"]) assert.equal(parseNumber(text), null);
});

test("ties count as below only when asked", () => {
  const sorted = [1, 2, 2, 3];
  assert.deepEqual([shareBelow(sorted, 2), shareBelow(sorted, 2, true)], [0.25, 0.75]);
  assert.deepEqual([shareBelow(sorted, 0), shareBelow(sorted, 9)], [0, 1]);
});
