// What a widget says when the kernel does not answer, or the notebook does not hold what it shows.

/** Milliseconds: of a message unheard before it is said, and of a run's silence before a ping. */
const [PATIENCE, SILENCE] = [1000, 3000];

const AGAIN = "Run the notebook's cells again";
const NOTICES = {
  lost: `The kernel is gone, and the run with it. These are its last pages. ${AGAIN} to start over. A run that is started with \`--cache FILE\` can be resumed.`,
  cached: `The kernel is gone. These are the run's last pages. ${AGAIN}, and it goes on from its cache.`,
  gone: `The kernel is gone, so only what it had sent can be shown. ${AGAIN} for the rest.`,
  undrawn: `The kernel is gone, and had not drawn this tab. ${AGAIN} to see it.`,
  waiting:
    "Waiting for the kernel, which may be busy with a cell. Interrupting it ends that cell, and stops a run that the cell waits for.",
  outdated:
    "Saving the notebook now would keep an earlier state of this output. Run the cell again first.",
};

/** Whether the run could go on. A kernel stops its runs as it ends. @param {Progress} [progress] */
export const unfinished = (progress) => progress?.active || progress?.status === "stopped";

export class Connection {
  /** Whether a message has gone unheard for some time. */
  late = false;
  /** Whether a kernel that should report has not, and a ping has gone unheard too. */
  silent = false;
  /** For how many checks in a row the page has held an earlier static result than the kernel's. */
  outdated = 0;

  /** @param {Model} model @param {Store} store @param {Node} node */
  constructor(model, store, node) {
    this.model = model;
    this.store = store;
    this.node = node;
    this.kernel = model.widget_manager?.kernel;
  }

  /** Call it a few times a second. It says whether anything has changed. */
  check(now = Date.now()) {
    const { store, model } = this;
    const before = this.key();
    // So JupyterLab shows that it was shut down. Elsewhere a message fails, or goes unheard.
    if (this.kernel?.isDisposed) store.gone = true;
    const quiet = (store.progress?.active || store.saving()) && now - store.heardAt > SILENCE;
    if (quiet && !store.unheardSince && !store.gone) store.send({ type: "ping" });
    const unheard = now - (store.unheardSince ?? now);
    [this.late, this.silent] = [unheard > PATIENCE, quiet && unheard > SILENCE];
    const [name, { version }] = [model.get("static_class"), model.get("saved")];
    const page = /** @type {ParentNode} */ (this.node.getRootNode());
    const earlier = version && page.querySelector(`.${name}:not(.${name}-${version})`);
    this.outdated = earlier && !store.progress?.active ? this.outdated + 1 : 0;
    return this.key() !== before;
  }

  key() {
    return `${[this.late, this.silent, this.outdated > 2, this.store.gone]}`;
  }

  /**
   * What the user must be told, if anything.
   * @param {boolean} blank Whether the tab in sight has no page.
   * @param {boolean} expecting Whether the user has done something that needs an answer.
   */
  notice(blank, expecting) {
    const { gone, progress, layout } = this.store;
    if (gone && blank) return NOTICES.undrawn;
    if (gone && unfinished(progress)) return layout?.cached ? NOTICES.cached : NOTICES.lost;
    if (gone) return NOTICES.gone;
    if (this.silent || (this.late && expecting)) return NOTICES.waiting;
    return this.outdated > 2 ? NOTICES.outdated : "";
  }
}
