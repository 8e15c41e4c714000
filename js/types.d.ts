// What the kernel sends. The meaning of each field is in jbayes/widgets/page.py.

interface Mark {
  kind:
    | "line"
    | "lines"
    | "band"
    | "bars"
    | "points"
    | "segments"
    | "text"
    | "vline"
    | "hline"
    | "vband";
  columns: Record<string, any>;
  colour: string;
  alpha: number;
  size: number;
  dashed: boolean;
  marker: "circle" | "ring" | "tick";
  align: "left" | "center" | "right";
  lift: number;
  legend: string;
  tips: Record<string, string>;
  name: string;
}

interface Axis {
  label?: string;
  low?: number | null;
  high?: number | null;
  ticks?: [number, string][] | null;
  whole?: boolean;
  hidden?: boolean;
  scale?: "linear" | "log" | "time";
  /** In radians. Set in the browser, where the labels of the ticks do not fit side by side. */
  slant?: number;
  /** Set in the browser, if the chart to the left has the same axis. */
  repeated?: boolean;
}

/** CSS colours, by their names in the palette. */
type Colours = Record<string, string>;

interface Chart {
  marks: Mark[];
  x: Axis;
  y: Axis;
  title?: string;
  subtitle?: string;
  height: number;
  wide?: boolean;
}

interface Control {
  kind: "slider" | "select" | "toggle" | "number" | "text" | "button" | "chips" | "pager";
  key: string;
  label: string;
  value: any;
  options: string[];
  low: number;
  high: number;
  step: number;
  stops: number[];
  unit: string;
  local: boolean;
  shared: boolean;
  clears: string[];
  group: string;
  disabled: boolean;
}

interface Page {
  charts: Chart[];
  table: { head: string[]; rows: string[][]; flagged: [number, number][] } | null;
  problems: string[];
  notes: string[];
  code: string;
  html: string;
  controls: Control[];
  layout: "cards" | "halves" | "traces" | "triangle" | "mosaic";
  badge: string;
  data: any;
}

/** Values of controls, by key. */
type State = Record<string, any>;

/** A view's script: from the kernel's page and the value of every control to the page shown. */
type Script = (page: Page, state: State) => Page;

interface Progress {
  status: "queued" | "compiling" | "running" | "done" | "stopped" | "failed";
  active: boolean;
  version: string;
  ahead: string;
  device: string;
  seconds: number;
  bars: { phase: string; done: number; total: number; rate: number; divergences: number }[];
  error: string;
}

interface Layout {
  tabs: { title: string; script: string }[];
  active: number;
  palette: Record<string, string>;
  cached: boolean;
}

/** All that the kernel has said to one widget, shared by the places where it is shown. */
interface Store {
  layout?: Layout;
  progress?: Progress;
  answers: { number: number; request: State; status: string; page: Page }[];
  listeners: Set<() => void>;
  /** When the latest message came, and since when one of the browser's has gone unheard. */
  heardAt: number;
  unheardSince?: number;
  /** Whether the kernel has been restarted or shut down. */
  gone: boolean;
  /** Send a message, and give its number. */
  send(message: object): number;
  /** Whether the run has ended, and its static result has yet to come. */
  saving(): boolean;
}

interface Library {
  Bokeh: any;
  load(path: string): Promise<any>;
  css: string;
}

/** The part of anywidget's model that is used here. */
interface Model {
  get(trait: string): any;
  send(message: object): void;
  /** In JupyterLab and Notebook 7, its `context` is the notebook's document. */
  widget_manager?: { context?: any; kernel?: { isDisposed: boolean } | null };
  on(event: string, listener: (message: any, buffers: DataView[]) => void): void;
}

declare var jbayesLibraries: Map<string, Promise<Library>> | undefined;
