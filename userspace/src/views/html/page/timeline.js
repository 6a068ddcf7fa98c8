// Returns the functions that draw it, and that change the delay that it shows. Its elements' ids begin with `prefix`.
function timeline(prefix) {
  const canvas = byId(`${prefix}timeline`);
  const [left, axis, laneHeight, leastNs] = [130, 22, 28, 1000];
  let [delay, lanes, from, to, plotWidth] = [null, [], 0, 1, 1];
  const xOf = (ns) => left + ((ns - from) / (to - from)) * plotWidth;
  const timeAt = (x) => from + ((x - left) / plotWidth) * (to - from);

  function colours(name, isOwnLane) {
    if (name === delay.thread || (isOwnLane && name === "running")) return [theme("run"), "#fff"];
    if (isOwnLane && name.startsWith("waiting")) return [theme("wait"), "#fff"];
    if (isOwnLane && /^(stalled|in direct|stolen)/.test(name)) return [theme("stall"), "#fff"];
    if (isOwnLane || name === data.names[0]) return [theme("blocked"), theme("text")];
    // Red and green are the delayed thread's.
    const hash = [...name].reduce((hash, character) => (hash * 31 + character.codePointAt(0)) % 9973, 7);
    return [`hsl(${[35, 48, 190, 212, 235, 262, 290, 318][hash % 8]} 55% ${theme("slice-lightness")})`, theme("text")];
  }

  function drawLane(pen, { title, slices }, index) {
    const [y, isThread] = [axis + index * laneHeight, index <= delay.timeline.wakers.length];
    label(pen, title, 0, y + laneHeight / 2, left - 10, theme(isThread ? "text" : "quiet"));
    const known = new Map();
    for (const [start, length, place] of slices) {
      if (start + length < from || start > to) continue;
      if (!known.has(place)) known.set(place, colours(data.names[place], isThread));
      const [fill, ink] = known.get(place);
      const [x, end] = [xOf(Math.max(start, from)), xOf(Math.min(start + length, to))];
      pen.fillStyle = fill;
      pen.fillRect(x, y + 3, end - x > 4 ? end - x - 0.5 : Math.max(end - x, 0.75), laneHeight - 6);
      label(pen, data.names[place], x + 5, y + laneHeight / 2, end - x - 10, ink);
    }
  }

  function drawArrow(pen, [ns, fromLane, toLane]) {
    if (ns < from || ns > to) return;
    const [x, start, end] = [xOf(ns), ...[fromLane, toLane].map((lane) => axis + (lane + 0.5) * laneHeight)];
    const back = end + 8 * Math.sign(start - end);
    Object.assign(pen, { strokeStyle: theme("text"), fillStyle: theme("text"), lineWidth: 1.5 });
    pen.stroke(new Path2D(`M${x} ${start}V${back}`));
    pen.fill(new Path2D(`M${x} ${end}L${x - 4.5} ${back}h9Z M${x - 3} ${start}a3 3 0 1 0 0 -0.1`));
  }

  function draw() {
    const height = axis + lanes.length * laneHeight;
    const [pen, width] = prepare(canvas, height);
    plotWidth = width - left;
    const origin = delay.timeline.delay_start_ns;
    const [start, end] = [origin, origin + delay.duration_ns].map((ns) => xOf(clamp(ns, from, to)));
    Object.assign(pen, { fillStyle: theme("wait"), globalAlpha: 0.1 });
    pen.fillRect(start, axis, end - start, height - axis);
    Object.assign(pen, { globalAlpha: 1, textAlign: "center" });
    for (const ns of ticks(from - origin, to - origin, plotWidth / 110)) {
      pen.fillStyle = theme("line");
      pen.fillRect(xOf(ns + origin), axis - 4, 1, height);
      pen.fillStyle = theme("quiet");
      pen.fillText(duration(ns, true), Math.min(xOf(ns + origin), width - 24), 8);
    }
    lanes.forEach((lane, index) => drawLane(pen, lane, index));
    delay.timeline.arrows.forEach((arrow) => drawArrow(pen, arrow));
    // A wait that interrupts have cut into slivers has no room for a label of its own.
    const isLabelled = ([at, length]) => xOf(at + length) > start + 1 && xOf(at) < end - 1 && xOf(at + length) - xOf(at) > 34;
    if (!prefix && !data.stalls && !lanes[0].slices.some(isLabelled)) label(pen, "waiting", start + 5, axis + laneHeight / 2, end - start - 10, "#fff");
    canvas.dataset.spanNs = Math.round(to - from);
  }

  function view(start, span) {
    const whole = delay.timeline.length_ns;
    span = Math.min(Math.max(span, leastNs), Math.max(whole, 1));
    from = clamp(start, 0, Math.max(whole - span, 0));
    to = from + span;
    draw();
  }

  function zoom(factor, around = (from + to) / 2) {
    factor = Math.max(factor, leastNs / (to - from));
    view(around - (around - from) * factor, (to - from) * factor);
  }

  function show(chosen) {
    delay = chosen;
    const cpus = delay.timeline.cpus.map(({ cpu, slices }) => ({ title: `CPU ${cpu}`, slices }));
    lanes = [{ title: delay.thread, slices: delay.timeline.own }, ...delay.timeline.wakers, ...cpus];
    view(0, Infinity);
  }

  byId(`${prefix}zoom-in`).onclick = () => zoom(0.5);
  byId(`${prefix}zoom-out`).onclick = () => zoom(2);
  byId(`${prefix}zoom-reset`).onclick = () => view(0, Infinity);
  canvas.addEventListener("dblclick", (event) => zoom(0.25, timeAt(event.offsetX)));
  canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons === 1) view(from - (event.movementX / plotWidth) * (to - from), to - from);
  });
  const onWheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(2 ** clamp(event.deltaY / 100, -1, 1), timeAt(event.offsetX));
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
  addTips(canvas, (x, y) => {
    const slices = (x >= left && lanes[Math.floor((y - axis) / laneHeight)]?.slices) || [];
    const within = (slack) => slices.find(([start, length]) => start <= timeAt(x + slack) && timeAt(x - slack) <= start + length);
    const slice = within(0) ?? within(2);
    return slice && `${data.names[slice[2]]}\n${duration(slice[1])}`;
  });
  return { draw, show };
}
