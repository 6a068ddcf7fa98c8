// The heat map, which counts requests, stalls or waits by when they began and how long they were.

const HEAT_TITLES = { request: "Requests", stall: "Stalls", wait: "Waits for a CPU" };

/** @type {(heat: Heat, cell: Cell) => string} */
function cellWords({ kind, bounds_ns, start_ns, column_ns }, [column, row, number]) {
  const [least, most] = [bounds_ns[row - 1], bounds_ns[row]];
  const length = !least
    ? `under ${duration(most)}`
    : most
      ? `${duration(least)} to ${duration(most)}`
      : `over ${duration(least)}`;
  const [from, to] = [column, column + 1].map((edge) => duration(Math.max(Math.round(start_ns + edge * column_ns), 0)));
  return `${count(number, kind)} of ${length} began between ${from} and ${to}.`;
}

/** @param {Cell} cell */
function longestWords([, , number, [ns, at_ns, , thread, detail]]) {
  const [who, what] = [thread, detail].map((name) => data.names[name][0]);
  return `${number > 1 ? "The longest: " : ""}${who}, ${duration(ns)} at ${timestamp(at_ns)}${what && `: ${what}`}`;
}

/**
 * Returns the example that is a cell's longest member, if that has one.
 * @param {Cell} cell
 */
const cellExample = (cell) => exampleById(cell[4]);

/**
 * Says what a chosen cell holds, and leads to its longest member.
 * @type {(heat: Heat, cell: Cell | undefined) => void}
 */
function showCell(heat, cell) {
  if (!cell)
    return fill(
      byId("cell"),
      element("p", { className: "quiet" }, "Choose a cell to see its longest member. Keys: arrows and Enter."),
    );
  const [ns, at_ns, tid, thread] = cell[3];
  const [example, span] = [cellExample(cell), `${timestamp(at_ns)},${timestamp(at_ns + ns + 1000)}`];
  const [command, options] = heat.kind === "request" ? ["requests", `--time ${span}`] : ["explain", `--span ${span}`];
  const leads = [
    example && exampleLink(example, "Open its waterfall"),
    data.threads.rows.some((row) => row.tid === tid) &&
      address.link({ at: "threads", thread: data.names[thread][0] }, ["Show its thread"]),
    commandLine(`perfweave ${command}${data.subject.input} -t ${tid} ${options}`),
  ];
  fill(
    byId("cell"),
    element("p", {}, `${cellWords(heat, cell)} ${longestWords(cell)}`),
    element("p", { className: "leads-to" }, ...leads),
  );
}

/**
 * Returns the shades of a map, each with its least count. The counts grow by a constant factor.
 * @param {Heat} heat
 */
function heatScale(heat) {
  const SHADES = 6;
  const most = Math.max(...heat.cells.map(([, , number]) => number));
  const bounds = Array.from({ length: SHADES }, (_, step) => Math.round((most + 1) ** (step / SHADES)));
  const steps = [...new Set(bounds)].filter((least) => least <= most);
  return steps.map((least, step) => {
    const last = (steps[step + 1] ?? most + 1) - 1;
    const shade = steps.length > 1 ? Math.round((step * (SHADES - 1)) / (steps.length - 1)) : SHADES - 2;
    const words = last > least ? `${grouped(least)}–${grouped(last)}` : grouped(least);
    return { least, tone: `heat-${shade}`, words };
  });
}

/**
 * Clears the canvas, and draws the axes and the stretches in which events were lost. Returns the pen, and the function
 * that gives a cell's place.
 * @param {HTMLCanvasElement} canvas
 * @param {Heat} heat
 */
function drawHeatAxes(canvas, heat) {
  const [LEFT, TOP, AXIS_PIXELS, PLOT_PIXELS, ROW_PIXELS_LIMIT, DECADE] = [58, 12, 24, 230, 18, 4];
  const used = heat.cells.map(([, row]) => row);
  // The rows span three powers of ten or more, and begin and end at one, so that both ends have a label.
  const last = Math.ceil((Math.max(...used) + 1) / DECADE) * DECADE;
  const below = Math.max(Math.floor((Math.min(...used, last - 2 * DECADE) - 1) / DECADE) * DECADE, -1);
  const height = Math.min(Math.floor(PLOT_PIXELS / (last - below)), ROW_PIXELS_LIMIT);
  const topOf = (/** @type {number} */ row) => TOP + (last - row) * height;
  const bottom = topOf(below);
  const [pen, wholeWidth] = prepare(canvas, bottom + AXIS_PIXELS);
  const width = wholeWidth - LEFT;
  const edge = (/** @type {number} */ column) => Math.round(LEFT + (column * width) / heat.columns);

  pen.fillStyle = theme("lost");
  heat.lossy.forEach((column) => pen.fillRect(edge(column), TOP, edge(column + 1) - edge(column), bottom - TOP));
  const [from, to] = [heat.start_ns, heat.start_ns + heat.columns * heat.column_ns];
  drawTimeAxis(pen, { from, to, left: LEFT, width, top: TOP, bottom, labelY: bottom + AXIS_PIXELS / 2 + 2 });
  for (let row = Math.max(below, 0); row <= last && row < heat.bounds_ns.length; row += DECADE) {
    pen.fillStyle = theme("line");
    pen.fillRect(LEFT, topOf(row), width, 1);
    Object.assign(pen, { fillStyle: theme("quiet"), textAlign: "right" });
    pen.fillText(duration(heat.bounds_ns[row], true), LEFT - 8, topOf(row));
  }
  /** @param {Cell} cell */
  const boxOf = ([column, row]) => ({ x: edge(column), y: topOf(row), width: edge(column + 1) - edge(column), height });
  return { pen, boxOf };
}

/**
 * Draws each example's number beside its cell, and makes the number a part of the cell's target. Of two numbers that
 * would overlap, the lower is drawn.
 * @param {Pen} pen
 * @param {{number: number, target: Target}[]} marked
 */
function drawMarkers(pen, marked) {
  const RADIUS = 8;
  /** @type {number[][]} */
  const taken = [];
  Object.assign(pen, { textAlign: "center", font: "bold 10px system-ui, sans-serif" });
  for (const { number, target } of marked.toSorted((a, b) => a.number - b.number)) {
    const right = target.x + target.width + RADIUS + 2;
    const [x, y] = [
      right + RADIUS < pen.canvas.clientWidth ? right : target.x - RADIUS - 2,
      target.y + target.height / 2,
    ];
    if (taken.some(([otherX, otherY]) => Math.hypot(otherX - x, otherY - y) <= 2 * RADIUS)) continue;
    taken.push([x, y]);
    const shape = new Path2D();
    shape.arc(x, y, RADIUS, 0, 2 * Math.PI);
    pen.fillStyle = theme("text");
    pen.fill(shape);
    pen.fillStyle = theme("page");
    pen.fillText(String(number), x, y + 0.5);
    shape.rect(target.x, target.y, target.width, target.height);
    target.contains = insideOf(pen, shape);
  }
}

function showHeat() {
  const canvas = canvasById("heat-map");
  const maps = data.heat.map((heat) => ({ ...heat, id: heat.kind, title: HEAT_TITLES[heat.kind] }));
  const usual = maps.find(({ kind }) => kind === exampleById(data.findings[0]?.example)?.kind);
  const chosen = addTabs("heat", maps, { at: "over-time", cell: null }, usual);
  const keyOf = (/** @type {Cell} */ [column, row]) => `${column}_${row}`;
  const chosenCell = () => chosen().cells.find((cell) => keyOf(cell) === address.get("cell"));
  const setTargets = explorable(canvas, { Escape: () => address.go({ cell: null }) });

  function draw() {
    const [heat, current] = [chosen(), chosenCell()];
    const [scale, { pen, boxOf }] = [heatScale(heat), drawHeatAxes(canvas, heat)];
    /** @type {Target[][]} */
    const rows = [];
    const marked = [];
    for (const cell of heat.cells) {
      const [[, row, number], key, example] = [cell, keyOf(cell), cellExample(cell)];
      const open = () => address.go({ at: "over-time", heat: heat.id, cell: key });
      const target = { ...boxOf(cell), key, words: () => `${cellWords(heat, cell)}\n${longestWords(cell)}`, open };
      pen.fillStyle = theme((scale.findLast(({ least }) => least <= number) ?? scale[0]).tone);
      pen.fillRect(target.x, target.y, target.width, target.height);
      (rows[row] ??= []).push(target);
      if (example) marked.push({ number: numberOf(example), target });
    }
    drawMarkers(pen, marked);
    if (current) {
      const { x, y, width, height } = boxOf(current);
      Object.assign(pen, { strokeStyle: theme("wait"), lineWidth: 2 }).strokeRect(x - 1, y - 1, width + 2, height + 2);
    }
    fill(
      byId("heat-scale"),
      element("span", {}, `${heat.title} in a cell:`),
      ...scale.map(({ tone, words }) => legendKey(tone, words)),
      heat.lossy.length > 0 && legendKey("lost", "events were lost"),
      marked.length > 0 && element("span", {}, "A number marks one that is listed above."),
    );
    setTargets(rows.filter(Boolean).reverse(), current && keyOf(current));
  }

  address.watch(["heat", "cell"], () => {
    draw();
    showCell(chosen(), chosenCell());
  });
  keepDrawn(draw);
}
