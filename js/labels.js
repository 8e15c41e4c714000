// Labels that are too long for their room: wrapped, slanted or shortened, and always distinct.
// jbayes/widgets/render/labels.py and ticks.py do the same for a Matplotlib figure.

/** @typedef {(text: string) => number} Measure the width of one line, in pixels */

const [FEWEST_LETTERS, MOST_LINES] = [6, 3];
/** In pixels: the height of a line, the gap between labels, and the length of a slanted one. */
export const [LINE, GAP, LONGEST_SLANTED] = [13, 8, 130];

/**
 * Each label in `most` characters, or in as few more as keep different labels different.
 * @param {string[]} labels @param {number} most @returns {string[]}
 */
export function distinct(labels, most) {
  for (let size = Math.max(most, FEWEST_LETTERS); ; size++) {
    const short = shortened(labels, size);
    if (new Set(short).size === new Set(labels).size) return short;
  }
}

/**
 * Ends are cut off. Labels that then look alike lose the middle of what they share instead.
 * @param {string[]} labels @param {number} most
 */
function shortened(labels, most) {
  /** @type {Map<string, string[][]>} */
  const alike = new Map();
  for (const label of new Set(labels)) {
    const letters = [...label];
    const cut = letters.length <= most ? label : `${letters.slice(0, most - 1).join("")}…`;
    alike.set(cut, [...(alike.get(cut) ?? []), letters]);
  }
  const short = new Map();
  for (const [cut, group] of alike) {
    const [first] = group;
    let texts = [cut];
    if (group.length > 1) {
      let shared = 0;
      while (group.every((each) => each[shared] === first[shared])) shared++;
      const kept = Math.floor(most / 3);
      // The tail begins with the word in which they differ, or else shortly before they do.
      const start = Math.max(first.slice(0, shared).lastIndexOf(" ") + 1, shared - kept);
      const tails = group.map((each) => each.slice(start).join(""));
      const head = first.slice(0, kept).join("");
      texts = distinct(tails, most - kept - 1).map((tail) => `${head}…${tail}`);
    }
    group.forEach((each, n) => short.set(each.join(""), texts[n]));
  }
  return labels.map((label) => short.get(label));
}

/** The text in lines no wider than `room`. @param {string} text @param {number} room @param {Measure} width */
export function wrap(text, room, width) {
  const lines = [""];
  for (const word of text.trim().split(/(?<=[\s\-/,_[])/)) {
    for (const piece of width(word.trim()) > room ? [...word] : [word]) {
      const longer = lines[lines.length - 1] + piece.replace(/\s/, " ");
      if (longer !== piece && width(longer.trim()) > room) lines.push(piece);
      else lines[lines.length - 1] = longer;
    }
  }
  return lines.map((line) => line.trim()).join("\n");
}

/** @param {string} text */
export const lineCount = (text) => text.split("\n").length;

/**
 * As much of each label as goes into so many lines.
 * @param {string[]} labels @param {number} room @param {number} lines @param {Measure} width
 */
function within(labels, room, lines, width) {
  // No letter is narrower than three pixels.
  let most = Math.floor(
    Math.min(Math.max(...labels.map(({ length }) => length)), (lines * room) / 3),
  );
  for (; ; most = Math.floor(0.93 * most)) {
    const short = distinct(labels, most);
    const wrapped = short.map((label) => wrap(label, room, width));
    if (wrapped.every((label) => lineCount(label) <= lines)) return wrapped;
    if (most <= FEWEST_LETTERS) return lines > 1 ? wrapped : short;
  }
}

/**
 * The labels of a y axis, which stand `spacing` apart and may be as wide as `room`.
 * @param {string[]} labels @param {number} spacing @param {number} room @param {Measure} width
 */
export function rowLabels(labels, spacing, room, width) {
  const lines = linesIn(spacing);
  // Where they go on two lines each, long labels leave more of the width to the chart.
  const narrow = labels.map((label) => wrap(label, 0.6 * room, width));
  const fits = narrow.every((label) => lineCount(label) <= Math.min(lines, 2));
  return fits && wordsFit(labels, 0.6 * room, width) ? narrow : within(labels, room, lines, width);
}

/** How many lines labels may have that stand so far apart. @param {number} spacing */
const linesIn = (spacing) => Math.min(Math.max(Math.floor(spacing / LINE - 0.3), 1), MOST_LINES);

/** @param {string[]} labels @param {number} room @param {Measure} width */
const wordsFit = (labels, room, width) =>
  labels.flatMap((label) => label.split(/\s/)).every((word) => width(word) <= room);

/**
 * The labels of an x axis of this length, and their slant in radians.
 * @param {string[]} labels @param {number} spacing @param {number} length @param {Measure} width
 * @returns {[string[], number]}
 */
export function columnLabels(labels, spacing, length, width) {
  const room = spacing - GAP;
  if (wordsFit(labels, room, width)) return [within(labels, room, MOST_LINES, width), 0];
  // Numbers can be read between those that are left out, and names cannot.
  if (labels.every((text) => text.length < FEWEST_LETTERS && !/\p{L}/u.test(text)))
    return [labels, 0];
  const slant = Math.PI / (spacing >= 1.4 * LINE ? 4 : 2);
  const lines = linesIn(Math.sin(slant) * spacing);
  return [within(labels, Math.min(LONGEST_SLANTED, 0.6 * length), lines, width), slant];
}
