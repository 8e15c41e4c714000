// A chart's axes as Bokeh's: where the ticks fall, and how they are written.
// jbayes/widgets/render/ticks.py does the same for a Matplotlib figure.

import { GAP, LINE } from "./labels.js";
import { FONT } from "./marks.js";
import { DAY, dateText, grouped } from "./numbers.js";

/** The multiples of a power of ten that a log axis marks, from the most to the fewest. */
const LOG_STEPS = [[1, 2, 5], [1, 3], [1]];

/** @param {any} models Bokeh's @param {Axis} spec @param {Colours} colours @param {boolean} upright @param {number} height */
export function axis(models, spec, colours, upright, height) {
  const { label, ticks, scale, slant } = spec;
  const labels = new Map(ticks);
  const formatter = new models.BasicTickFormatter();
  formatter.doFormat = (/** @type {number[]} */ places) =>
    places.map(
      (at) =>
        labels.get(at) ??
        (scale === "time" ? dateText(at, places) : grouped(at, places, figures(places))),
    );
  const rule = upright ? null : colours.muted;
  return new models[scale === "log" ? "LogAxis" : "LinearAxis"]({
    ticker: ticker(models, spec, upright && height < 180 ? 3 : 5),
    formatter,
    // As a bare string, a label between dollar signs would be read as TeX.
    axis_label: label ? new models.PlainText({ text: label }) : null,
    ...{ axis_label_text_font: FONT, axis_label_text_font_size: "12px", axis_label_standoff: 6 },
    ...{ axis_label_text_font_style: "normal", axis_label_text_color: colours.ink },
    ...{ major_label_text_font: FONT, major_label_text_font_size: "11px" },
    major_label_text_color: ticks ? colours.ink : colours.muted,
    major_label_policy: policy(models, upright, Boolean(slant)),
    major_label_orientation: slant || "horizontal",
    ...{ axis_line_color: rule, axis_line_alpha: 0.5, minor_tick_line_color: null },
    ...{ major_tick_line_color: rule, major_tick_line_alpha: 0.5 },
    ...{ major_tick_in: 0, major_tick_out: upright ? 0 : 4 },
  });
}

/** Enough to tell ticks apart, and too few to show rounding. @param {number[]} places */
const figures = ([a, b]) => (Math.abs(b - a) < 1e-10 * Math.abs(a) ? 15 : 12);

/** Which labels are left out where they crowd. @param {any} models @param {boolean} upright @param {boolean} slanted */
function policy(models, upright, slanted) {
  const apart = new models.NoOverlap({ min_distance: upright ? -2 : slanted ? LINE - 3 : GAP });
  if (!slanted) return apart;
  // The boxes of slanted labels overlap long before their letters do.
  /** @param {any} indices @param {DOMRect[]} boxes */
  const filter = (indices, boxes) =>
    apart.filter(indices, boxes, (i = 0, j = 0) => boxes[j].right - boxes[i].right);
  return Object.assign(new models.AllLabels(), { filter });
}

/** @param {any} models @param {Axis} spec @param {number} about how many ticks */
function ticker(models, { ticks, whole, scale }, about) {
  if (ticks)
    return new models.FixedTicker({ ticks: ticks.map(([at]) => at).sort((a, b) => a - b) });
  const count = { desired_num_ticks: about, num_minor_ticks: 0 };
  const round = new models.BasicTicker({ ...count, min_interval: whole ? 1 : 0 });
  if (scale !== "log" && scale !== "time") return round;
  const dates = new models.DatetimeTicker(count);
  /** @type {(low: number, high: number) => number[]} */
  const places =
    scale === "time"
      ? (low, high) =>
          dates.get_ticks(DAY * low, DAY * high).major.map((/** @type {number} */ at) => at / DAY)
      : (low, high) =>
          high < 10 * low ? round.get_ticks(low, high).major : logTicks(low, high, about);
  /** @param {number} low @param {number} high */
  const get_ticks = (low, high) => ({ major: places(low, high), minor: [] });
  return Object.assign(new models.BasicTicker(), { get_ticks });
}

/** @param {number} low @param {number} high @param {number} about */
function logTicks(low, high, about) {
  const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  const decades = Math.log10(high) - Math.log10(low);
  const steps = LOG_STEPS.find(({ length }) => length * decades <= about + 2) ?? [1];
  const stride = Math.ceil(decades / (about + 2));
  return Array.from({ length: last - first + 1 }, (_, n) => first + n)
    .filter((power) => power % stride === 0)
    .flatMap((power) => steps.map((step) => Number(`${step}e${power}`)))
    .filter((at) => low <= at && at <= high);
}
