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
const cellExample = (cell) => exampleById(cell[4] ?? null);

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

function showHeat() {
  const [LEFT, TOP, AXIS_PIXELS, PLOT_PIXELS, SHADES] = [58, 12, 24, 230, 6];
  const canvas = canvasById("heat-map");
  const maps = data.heat.map((heat) => ({ ...heat, id: heat.kind, title: HEAT_TITLES[heat.kind] }));
  const firstKind = exampleById(data.findings[0]?.example)?.kind;
  const chosen = addTabs(
    "heat",
    maps,
    { at: "over-time", cell: null },
    maps.find(({ kind }) => kind === firstKind),
  );
  const keyOf = (/** @type {Cell} */ [column, row]) => `${column}_${row}`;
  const chosenCell = () => chosen().cells.find((cell) => keyOf(cell) === address.get("cell"));
  const setTargets = explorable(canvas, { Escape: () => address.go({ cell: null }) });

  /**
   * Returns the least count of each shade, which grow by a constant factor.
   * @param {Heat} heat
   */
  function scaleOf(heat) {
    const most = Math.max(...heat.cells.map(([, , number]) => number));
    const steps = [
      ...new Set(Array.from({ length: SHADES }, (_, step) => Math.round((most + 1) ** (step / SHADES)))),
    ].filter((least) => least <= most);
    return steps.map((least, step) => {
      const last = (steps[step + 1] ?? most + 1) - 1;
      const tone = `heat-${steps.length > 1 ? Math.round((step * (SHADES - 1)) / (steps.length - 1)) : SHADES - 2}`;
      return {
        least,
        tone,
        colour: theme(tone),
        words: last > least ? `${grouped(least)}–${grouped(last)}` : grouped(least),
      };
    });
  }

  /** @type {(pen: Pen, x: number, y: number, number: number) => void} */
  function drawMarker(pen, x, y, number) {
    pen.beginPath();
    pen.arc(x, y, 8, 0, 2 * Math.PI);
    Object.assign(pen, { fillStyle: theme("text"), textAlign: "center", font: "bold 10px system-ui, sans-serif" });
    pen.fill();
    pen.fillStyle = theme("page");
    pen.fillText(String(number), x, y + 0.5);
  }

  function draw() {
    const heat = chosen();
    const [scale, used] = [scaleOf(heat), heat.cells.map(([, row]) => row)];
    // The rows run from one power of ten to another, so that both ends have a label.
    const last = Math.ceil((Math.max(...used) + 1) / 4) * 4;
    const first = Math.max(Math.floor((Math.min(...used, last - 8) - 1) / 4) * 4 + 1, 0);
    const rowHeight = Math.min(Math.floor(PLOT_PIXELS / (last - first + 1)), 18);
    const topOf = (/** @type {number} */ row) => TOP + (last - row) * rowHeight;
    const bottom = topOf(first - 1);
    const [pen, wholeWidth] = prepare(canvas, bottom + AXIS_PIXELS);
    const width = wholeWidth - LEFT;
    const edge = (/** @type {number} */ column) => Math.round(LEFT + (column * width) / heat.columns);

    pen.fillStyle = theme("lost");
    heat.lossy.forEach((column) => pen.fillRect(edge(column), TOP, edge(column + 1) - edge(column), bottom - TOP));
    const [from, to] = [heat.start_ns, heat.start_ns + heat.columns * heat.column_ns];
    drawTimeAxis(pen, { from, to, left: LEFT, width, top: TOP, bottom, labelY: bottom + AXIS_PIXELS / 2 + 2 });
    for (let row = Math.ceil((first - 1) / 4) * 4; row <= last && row < heat.bounds_ns.length; row += 4) {
      pen.fillStyle = theme("line");
      pen.fillRect(LEFT, topOf(row), width, 1);
      Object.assign(pen, { fillStyle: theme("quiet"), textAlign: "right" });
      pen.fillText(duration(heat.bounds_ns[row], true), LEFT - 8, topOf(row));
    }

    /** @type {Target[][]} */
    const rows = Array.from({ length: last - first + 1 }, () => []);
    const markers = [];
    for (const cell of heat.cells) {
      const [column, row, number] = cell;
      const box = { x: edge(column), y: topOf(row), width: edge(column + 1) - edge(column), height: rowHeight };
      pen.fillStyle = scale.findLast(({ least }) => least <= number)?.colour ?? "";
      pen.fillRect(box.x, box.y, box.width, box.height);
      const open = () => address.go({ at: "over-time", heat: heat.id, cell: keyOf(cell) });
      rows[last - row].push({
        ...box,
        key: keyOf(cell),
        words: () => `${cellWords(heat, cell)}\n${longestWords(cell)}`,
        open,
      });
      const example = cellExample(cell);
      const x = column < heat.columns - 3 ? box.x + box.width + 10 : box.x - 10;
      if (example) markers.push({ number: numberOf(example), x, y: box.y + rowHeight / 2 });
    }
    markers
      .sort((a, b) => a.number - b.number)
      .forEach(({ x, y, number }, index, all) => {
        if (all.slice(0, index).every((worse) => Math.hypot(worse.x - x, worse.y - y) > 17))
          drawMarker(pen, x, y, number);
      });
    const box = rows.flat().find((target) => target.key === address.get("cell"));
    Object.assign(pen, { strokeStyle: theme("wait"), lineWidth: 2 });
    if (box) pen.strokeRect(box.x - 1, box.y - 1, box.width + 2, box.height + 2);

    const keys = [
      ...scale.map(({ tone, words }) => legendKey(tone, words)),
      heat.lossy.length > 0 && legendKey("lost", "events were lost"),
    ];
    fill(
      byId("heat-scale"),
      element("span", {}, `${heat.title} in a cell:`),
      ...keys,
      markers.length > 0 && element("span", {}, "A number marks one that is listed above."),
    );
    setTargets(rows, box?.key);
  }

  address.watch(["heat", "cell"], () => {
    draw();
    showCell(chosen(), chosenCell());
  });
  keepDrawn(draw);
}
