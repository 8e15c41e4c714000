// Small statistics on sorted draws, and how numbers are written.

/** @typedef {ArrayLike<number>} Numbers */

/**
 * A number to three figures of `scale`, which is the size of the differences that matter.
 * @param {number} value
 */
export function formatNumber(value, scale = value) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "" : value > 0 ? "∞" : "−∞";
  const size = Math.abs(scale || value) || 1;
  const places = 2 - Math.floor(Math.log10(size));
  const extra = Math.floor(Math.log10(Math.abs(value) || size)) + places;
  // From 10,000 on, thousands are set apart. A smaller number may be a year.
  const apart = (/** @type {string} */ digits) => BigInt(digits).toLocaleString("en");
  const text =
    places > -8 && places < (Math.abs(value) > 0.01 ? 16 : 7)
      ? value.toFixed(Math.max(places, 0)).replace(/(?<=^-?)\d{5,}/, apart)
      : value.toExponential(Math.min(Math.max(extra, 0), 12));
  return text.replace(/^-(?=[0.]*$)/, "").replaceAll("-", "−");
}

/** A round number, such as a tick, without the noise of binary fractions. @param {number} value */
export function plain(value, figures = 12) {
  const clean = Number(value.toPrecision(figures));
  const size = Math.abs(clean);
  const text = size >= 1e7 || (size && size < 1e-4) ? clean.toExponential() : String(clean);
  return text.replace("e+", "e").replaceAll("-", "−");
}

/** A share as a percentage, finer where it is nearly none or all. @param {number} share */
export function percent(share) {
  const places = share === 0 || share === 1 ? 0 : Math.min(share, 1 - share) < 0.001 ? 2 : 1;
  // Halves go to the even digit, so that two shares of a whole still add up to it.
  const exact = Number((share * 10 ** (places + 2)).toFixed(6));
  const units = Math.round(exact) - Number(exact % 2 === 0.5);
  return `${(units / 10 ** places).toFixed(places)}%`;
}

/**
 * The number that a user typed, or null. A comma only sets thousands apart, so "1,5" is none.
 * @param {string} text
 */
export function parseNumber(text) {
  const bare = text.trim().replaceAll("−", "-");
  const joined = /^[-+]?[1-9]\d{0,2}([,_ ]\d{3})+(\.\d*)?$/.test(bare)
    ? bare.replace(/[,_ ]/g, "")
    : bare;
  return joined && Number.isFinite(Number(joined)) ? Number(joined) : null;
}

/** The share of the draws below `value`, or at most `value`. @param {Numbers} sorted @param {number} value */
export function shareBelow(sorted, value, orEqual = false) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value || (orEqual && sorted[middle] === value)) low = middle + 1;
    else high = middle;
  }
  return low / sorted.length;
}

/**
 * A round number with its thousands set apart, unless it and its neighbours may be years.
 * @param {number} value @param {number[]} among
 */
export function grouped(value, among = [value], figures = 12) {
  const largest = Math.max(...among.map(Math.abs));
  const size = Math.abs(value);
  // Beside 0.0001, a tick is 0.00005 and not 5e−5.
  const small = largest >= 1e-4 && size >= 1e-6 && size < 1e-4;
  if (!small && (largest < 1e4 || largest >= 1e12 || size < 1000)) return plain(value, figures);
  return value.toLocaleString("en", { maximumSignificantDigits: figures }).replace("-", "−");
}

/** In milliseconds. A time axis counts days from 1970. */
export const DAY = 86_400_000;

/**
 * A place on a time axis, as finely as it and its neighbours need.
 * @param {number} days @param {number[]} among
 */
export function dateText(days, among = []) {
  const date = (/** @type {number} */ at) => new Date(Math.round(DAY * at));
  const [, day, month, year, clock] = date(days).toUTCString().split(" ");
  const all = [days, ...among].map(date);
  const none = (/** @type {(date: Date) => number} */ part) => !all.some(part);
  if (!none((at) => +at % DAY)) {
    const time = none((at) => +at % 60_000) ? clock.slice(0, 5) : clock;
    return among.length ? `${+day} ${month} ${time}` : `${+day} ${month} ${year} ${time}`;
  }
  if (among.length < 2 || !none((at) => at.getUTCDate() - 1)) return `${+day} ${month} ${year}`;
  return none((at) => at.getUTCMonth()) ? year : `${month} ${year}`;
}
