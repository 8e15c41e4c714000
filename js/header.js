// The top of a widget: the run's state, a bar for each chain, and Stop or Continue.

import { unfinished } from "./connection.js";
import { button, fill, make, setText, withCode } from "./dom.js";

/** With more chains than this, as on a GPU, they share one bar. */
const MOST_BARS = 8;
const COLOURS = ["accent", "contrast", "teal", "plum", "olive", "pink", "brown", "sky"];

const count = (/** @type {number} */ n) => Math.round(n).toLocaleString("en");
/** Nothing if there are none, since most methods and phases cannot diverge. */
const divergent = (/** @type {number} */ n) => (n ? `${count(n)} divergent` : "");

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** @param {Progress["bars"][0]} bar @param {string} name @param {string} colour @param {boolean} moving */
function row({ phase, done, total, rate, divergences }, name, colour, moving) {
  const filled = make("i");
  filled.style.width = `${(100 * done) / Math.max(total, done, 1)}%`;
  filled.style.background = `var(--${colour})`;
  const track = make("div", `jb-track ${phase === "warm-up" ? "jb-warming" : ""}`, filled);
  Object.assign(track, { role: "progressbar", ariaLabel: name });
  Object.assign(track, { ariaValueNow: done, ariaValueMax: total });
  const pace = moving && rate > 0 && done < total;
  return [
    make("span", "", name),
    track,
    make("span", "", `${phase} ${count(done)} / ${count(total)}`),
    make("span", "jb-pace", pace ? `${rate < 10 ? rate.toPrecision(2) : count(rate)} /s` : ""),
    make("span", "", pace ? `${duration((total - done) / rate)} left` : ""),
    make("span", divergences ? "jb-flagged" : "", divergent(divergences)),
  ];
}

export class Header {
  status = make("span");
  facts = make("span", "jb-facts");
  bars = make("div", "jb-bars");
  error = make("pre", "jb-problem");
  order = "stop";

  /** @param {string} heading @param {(order: string) => void} send */
  constructor(heading, send) {
    this.heading = heading;
    this.button = button("", () => {
      send(this.order);
      this.button.disabled = true;
    });
    const line = [make("b", "", heading), this.status, this.facts, this.button];
    this.el = make("div", "jb-header", make("div", "jb-line", ...line), this.bars, this.error);
    this.el.hidden = true;
  }

  /**
   * @param {Progress} progress
   * @param {{gone: boolean, silent: boolean, saving: boolean}} link What qualifies the progress.
   */
  show(progress, { gone, silent, saving }) {
    const { status, ahead, device, seconds, bars, error } = progress;
    const divergences = bars.reduce((sum, bar) => sum + bar.divergences, 0);
    const doubt = gone ? (unfinished(progress) ? "kernel gone" : "") : silent ? "no answer" : "";
    // A finished picture has no header, but for a moment in its corner.
    const bare = !this.heading && status === "done";
    this.el.hidden = bare && !saving;
    this.el.classList.toggle("jb-corner", bare);
    const order = status === "stopped" ? "continue" : "stop";
    if (order !== this.order || !unfinished(progress)) this.button.disabled = false;
    this.order = order;
    setText(this.status, doubt || (saving ? "saving" : status));
    this.status.className = `jb-status jb-${doubt ? "failed" : status}`;
    const trouble = status === "done" ? divergent(divergences) : "";
    const queue = ahead && !doubt ? `waits for ${ahead} to end` : "";
    const facts = [queue, device, seconds && duration(seconds), trouble].filter(Boolean);
    fill(this.facts, [facts, bare], () => (bare ? [] : withCode(facts.join(" · "))));
    setText(this.button, status === "stopped" ? "Continue" : "Stop");
    this.button.hidden = gone || !unfinished(progress);
    setText(this.error, error);
    const moving = status === "running" && !doubt;
    const shown = this.heading && status !== "done" ? bars : [];
    fill(this.bars, [shown, moving], () => {
      if (shown.length > MOST_BARS) {
        const slowest = shown.reduce((a, b) => (b.done < a.done ? b : a));
        return row({ ...slowest, divergences }, `${shown.length} chains`, COLOURS[0], moving);
      }
      const name = (/** @type {number} */ n) => (shown.length > 1 ? `chain ${n}` : "");
      return shown.flatMap((bar, n) => row(bar, name(n), COLOURS[n % COLOURS.length], moving));
    });
  }
}
