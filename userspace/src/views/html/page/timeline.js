// Draws the slices of a waterfall's rows and of the lanes below it, on one axis of time that can be zoomed and moved.

/**
 * Returns the function that shows an example's tracks.
 * @param {HTMLCanvasElement} canvas
 * @param {HTMLElement} controls Where the buttons go.
 * @param {string} panel The id of the panel. The address has the visible span under `PANEL-zoom`.
 * @returns {(example: Example, tracks: Track[]) => void}
 */
function timeline(canvas, controls, panel) {
  const [AXIS_PIXELS, LEAST_NS, key] = [24, 1000, `${panel}-zoom`];
  /** @type {Example} */
  let example;
  /** @type {Track[]} */
  let tracks = [];
  let [from, to, width] = [0, 1, 1];
  const xOf = (/** @type {number} */ ns) => ((clamp(ns, from, to) - from) / (to - from)) * width;
  const yOf = (/** @type {Track} */ track) =>
    track.beside.getBoundingClientRect().top - canvas.getBoundingClientRect().top + 3;

  /**
   * Returns the span nearest to the wanted one that lies in the example's window.
   * @type {(start: number, ns: number) => number[]}
   */
  function fitted(start, ns) {
    const [first, last] = example.window;
    ns = Math.max(Math.min(Math.max(ns, LEAST_NS), last - first), 1);
    start = clamp(start, first, Math.max(last - ns, first));
    return [Math.round(start), Math.round(start + ns)];
  }

  /** @type {(start: number, ns: number) => Changes} */
  const showing = (start, ns) => ({ at: panel, [key]: fitted(start, ns).join("_") });
  const reset = () => address.go({ at: panel, [key]: null });
  const move = (/** @type {number} */ share) => address.adjust(showing(from + share * (to - from), to - from));
  const zoom = (/** @type {number} */ factor, share = 0.5) => {
    const ns = Math.max((to - from) * factor, LEAST_NS);
    address.adjust(showing(from + share * (to - from - ns), ns));
  };
  const keys = { "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), 0: reset, Escape: reset };
  const setTargets = explorable(canvas, {
    ...keys,
    "Shift+ArrowLeft": () => move(-0.25),
    "Shift+ArrowRight": () => move(0.25),
  });

  /** @type {(track: Track, y: number) => Target[]} */
  const targetsOf = (track, y) =>
    track.slices
      .filter(([start, ns]) => start + ns >= from && start <= to)
      .map((slice) => {
        const [start, ns] = slice;
        const open = () => address.go(showing(start - ns / 10, ns * 1.2));
        const box = { x: xOf(start), y, width: Math.max(xOf(start + ns) - xOf(start), 1), height: SLICE_PIXELS };
        return { ...box, key: `${tracks.indexOf(track)} ${start}`, words: () => track.words(slice), open };
      });

  /** @type {(pen: Pen, arrow: Example["arrows"][0]) => void} */
  function drawArrow(pen, [ns, waker, woken]) {
    if (ns < from || ns > to) return;
    const threads = tracks.filter((track) => track.isThread);
    const [x, start, end] = [xOf(ns), ...[waker, woken].map((lane) => yOf(threads[lane]) + SLICE_PIXELS / 2)];
    const back = end + 8 * Math.sign(start - end);
    Object.assign(pen, { strokeStyle: theme("text"), fillStyle: theme("text"), lineWidth: 1.5 });
    pen.stroke(new Path2D(`M${x} ${start}V${back}`));
    pen.fill(new Path2D(`M${x} ${end}L${x - 4.5} ${back}h9Z M${x - 3} ${start}a3 3 0 1 0 0 -0.1`));
  }

  function draw() {
    if (!example) return;
    const [start, end] = address.numbers(key);
    [from, to] =
      start < end ? fitted(start, end - start) : fitted(-example.duration_ns * 0.04, example.duration_ns * 1.08);
    const height = /** @type {HTMLElement} */ (canvas.parentElement).clientHeight;
    const [pen, drawnWidth] = prepare(canvas, height);
    width = drawnWidth;
    pen.fillStyle = theme("shade");
    pen.fillRect(xOf(0), AXIS_PIXELS - 4, xOf(example.duration_ns) - xOf(0), height);
    drawTimeAxis(pen, { from, to, left: 0, width, top: AXIS_PIXELS - 4, bottom: height, labelY: 9 });
    tracks.forEach((track) => drawTrack(pen, track, yOf(track), xOf));
    example.arrows.forEach((arrow) => drawArrow(pen, arrow));
    setTargets(tracks.map((track) => targetsOf(track, yOf(track))));
  }

  /** @param {WheelEvent} event */
  function onWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(2 ** clamp(event.deltaY / 100, -1, 1), event.offsetX / width);
  }

  canvas.addEventListener("wheel", onWheel, { passive: false });
  canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
  canvas.addEventListener(
    "pointermove",
    (event) => event.buttons === 1 && event.movementX && move(-event.movementX / width),
  );
  canvas.parentElement?.addEventListener("toggle", draw, { capture: true });
  controls.prepend(
    element("button", { onclick: keys["+"], ariaLabel: "Zoom in" }, "+"),
    element("button", { onclick: keys["-"], ariaLabel: "Zoom out" }, "−"),
    element("button", { onclick: reset }, "Reset"),
  );
  address.watch([key], draw);
  keepDrawn(draw);
  return (chosen, itsTracks) => {
    [example, tracks] = [chosen, itsTracks];
    draw();
  };
}
