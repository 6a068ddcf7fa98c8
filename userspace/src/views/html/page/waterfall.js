// Shows one request or delay: a waterfall of its parts, and below that what its threads and the CPUs were doing.

/** @type {Record<string, string>} */
const TONES = {
  queue: "queued",
  run: "running",
  call: "in a call",
  parked: "parked in the runtime",
  wait: "waiting for a CPU",
  quota: "throttled",
  stall: "stalled",
  blocked: "blocked or asleep",
  unknown: "unknown",
};

/** @param {Slice} slice */
function sliceLength([, ns, , more]) {
  const merged = Object.entries(more?.merged ?? {});
  const share = (/** @type {[string, number]} */ [tone, part]) =>
    `${duration(part)}${merged.length > 1 ? ` ${TONES[tone]}` : ""}`;
  if (merged.length) return `${merged.map(share).join(", ")} within ${duration(ns)}`;
  return `${more?.is_partial ? "at least " : ""}${duration(ns)}`;
}

/** @param {Slice} slice */
const sliceStart = ([start]) => (start ? `from ${start > 0 ? "+" : ""}${duration(start)}` : "from the start");

/**
 * Returns a step's stacks and remarks. A stack opens to show all of its frames.
 * @param {Step} step
 */
function stepDetails({ remarks, stacks }) {
  const stack = (/** @type {Step["stacks"][0]} */ { label, brief, frames }) =>
    element(
      "details",
      {},
      element("summary", {}, `${label} ${brief}`),
      element("ol", {}, ...frames.map((frame) => element("li", {}, frame))),
    );
  return [...stacks.map(stack), ...remarks.map((remark) => element("p", {}, remark))];
}

/**
 * @param {Step[]} steps
 * @returns {Track[]}
 */
function stepTracks(steps) {
  const tracks = steps.map((step) => {
    const words = element("div", {}, element("p", { className: "words" }, step.words), ...stepDetails(step));
    const beside = element(
      "div",
      { className: `step ${step.tone}` },
      element("span", { className: "figure" }, duration(step.ns)),
      words,
    );
    words.style.setProperty("--depth", String(step.depth));
    words.style.setProperty("--tone", `var(--${step.tone})`);
    /** @param {Slice} slice */
    const share = (slice) =>
      step.slices.length > 1 || slice[3]
        ? `${duration(step.ns)} in all. Here: ${sliceLength(slice)}`
        : duration(step.ns);
    /** @type {Track} */
    const track = {
      beside,
      slices: step.slices,
      tone: () => step.tone,
      words: (slice) => `${step.words}\n${share(slice)}, ${sliceStart(slice)}`,
    };
    return track;
  });
  steps.forEach(({ tone, depth }, index) => {
    if (tone !== "whole") return;
    const end = steps.findIndex((step, later) => later > index && step.depth <= depth);
    const isPart = (/** @type {number} */ at) => at > index && (end < 0 || at < end) && steps[at].depth === depth + 1;
    tracks[index].parts = tracks.filter((_, at) => isPart(at));
  });
  return tracks;
}

/**
 * Returns the tone of a thread on a CPU's lane. Green is kept for the example's own thread.
 * @param {string} name
 */
function threadTone(name) {
  const hash = [...name].reduce((hash, character) => (hash * 31 + character.charCodeAt(0)) % 9973, 7);
  return `thread-${hash % 6}`;
}

/** @type {(lane: Lane, example: Example, isThread: boolean) => Track} */
function laneTrack({ title, slices }, example, isThread) {
  const text = (/** @type {Slice} */ slice) => data.names[slice[2]][0];
  /** @param {Slice} slice */
  const tone = (slice) => {
    const [name, itsTone] = data.names[slice[2]];
    return itsTone !== "thread" ? itsTone : name === example.thread ? "run" : threadTone(name);
  };
  const words = (/** @type {Slice} */ slice) => `${title}: ${text(slice)}\n${sliceLength(slice)}, ${sliceStart(slice)}`;
  return { beside: element("div", { className: "lane" }, title), slices, tone, words, text, isThread };
}

/**
 * Fills a panel, and returns the function that shows an example in it.
 * @param {string} panel The panel's id.
 * @returns {(example: Example, above: Child[]) => void}
 */
function waterfall(panel) {
  const MANY_SLICES = 300;
  const canvas = element("canvas", { ariaLabel: `Waterfall of the ${panel}, and the lanes of its threads and CPUs` });
  const [about, rows, notes] = [
    element("div", { className: "about" }),
    element("div", { className: "rows" }),
    element("div", { className: "notes" }),
  ];
  const [legend, controls] = [element("p", { className: "legend" }), element("div", { className: "controls" })];
  const help = "Click a slice to zoom to it, and drag to move. Keys: arrows, Enter, + and −, Shift with ← and →, Esc.";
  fill(
    byId(panel),
    about,
    element("div", { className: "scroll" }, element("div", { className: "picture waterfall" }, rows, canvas)),
    notes,
    legend,
    controls,
  );
  let text = "";
  controls.append(
    element("span", { className: "quiet grows" }, help),
    copyButton("Copy link", () => address.with({ at: panel })),
    copyButton("Copy as text", () => text),
  );
  const show = timeline(canvas, controls, panel);

  return (example, above) => {
    const steps = stepTracks(example.steps);
    const threads = example.threads.map((lane) => laneTrack(lane, example, true));
    const cpus = example.cpus.map((lane) => laneTrack(lane, example, false));
    const cpuTitle = cpus.length < data.subject.cpus ? `${cpus.length} of ${data.subject.cpus} CPUs` : "CPUs";
    /** @type {(title: string, tracks: Track[]) => HTMLElement[]} */
    const group = (title, tracks) =>
      tracks.length ? [element("h3", {}, title), ...tracks.map((track) => track.beside)] : [];
    fill(rows, ...steps.map((track) => track.beside), ...group("Threads", threads), ...group(cpuTitle, cpus));

    fill(about, ...above);
    fill(notes, ...example.notes.map((note) => element("p", {}, note)));
    const slices = [...steps, ...threads].flatMap((track) => track.slices.map((slice) => ({ track, slice })));
    const used = new Set(
      slices.flatMap(({ track, slice }) => (slice[3]?.merged ? Object.keys(slice[3].merged) : track.tone(slice))),
    );
    const density =
      slices.length > MANY_SLICES &&
      element("span", {}, "Where slices are too thin to see, their height is their share of the time.");
    fill(legend, ...Object.entries(TONES).map(([tone, words]) => used.has(tone) && legendKey(tone, words)), density);
    text = example.text;
    show(example, [...steps, ...threads, ...cpus]);
  };
}
