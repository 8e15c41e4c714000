// Sliders whose answers come with the page, as tables. See jbayes/widgets/controls/lookup.py.

/**
 * @typedef {object} Lookup
 * @property {string} control
 * @property {any[]} values
 * @property {number[] | null} lengths
 * @property {(string | number)[]} path
 */

/** @type {Script} */
export function draw(page, state) {
  let charts = page.charts;
  for (const { control, values, lengths, path } of /** @type {Lookup[]} */ (page.data)) {
    const { low, step } = /** @type {Control} */ (page.controls.find(({ key }) => key === control));
    const at = Math.round((state[control] - low) / step);
    charts = withValue(charts, path, lengths ? values.slice(0, lengths[at]) : values[at]);
  }
  return { ...page, charts };
}

/**
 * A copy with one value replaced. All else is shared, so marks that stay are not drawn anew.
 * @param {any} whole @param {Lookup["path"]} path @param {any} value @returns {any}
 */
function withValue(whole, [first, ...rest], value) {
  const copy = Array.isArray(whole) ? [...whole] : { ...whole };
  copy[first] = rest.length ? withValue(whole[first], rest, value) : value;
  return copy;
}
