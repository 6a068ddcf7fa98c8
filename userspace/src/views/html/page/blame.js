// Victims on the left and what held them up on the right, joined by bands as thick as the time.

/** @typedef {{name: string, ns: number, top: number, thickness: number, used: number}} BlameNode */

/** @param {Reason} reason */
const reasonTone = ({ is_wait, relation }) =>
  is_wait ? ({ neighbour: "wait", own: "call", quota: "quota" }[relation ?? ""] ?? "unknown") : "stall";

/**
 * Returns the two columns of a picture, and the links between them.
 * @param {BlamePicture} picture
 */
function blameGraph({ victims }) {
  /** @type {(name: string) => BlameNode} */
  const node = (name) => ({ name, ns: 0, top: 0, thickness: 0, used: 0 });
  /** @type {Map<string, BlameNode>} */
  const culprits = new Map();
  const left = victims.map(({ name }) => node(name));
  const links = left.flatMap((victim, index) =>
    victims[index].reasons.map((reason) => {
      // "Its own" is another thing for each victim.
      const key = reason.name.startsWith("its own") ? `${reason.name}\n${index}` : reason.name;
      const culprit = culprits.get(key) ?? node(reason.name);
      culprits.set(key, culprit);
      [victim, culprit].forEach((end) => (end.ns += reason.ns));
      return { reason, victim, culprit };
    }),
  );
  return { left, right: [...culprits.values()], links };
}

function showBlame() {
  const [BAND_PIXELS, ROW_PIXELS, GAP_PIXELS, BAR_PIXELS] = [180, 16, 6, 5];
  const KEYS = {
    wait: "a neighbour had the CPU",
    call: "its own threads had it",
    quota: "a quota",
    stall: "a stall",
    unknown: "other",
  };
  const canvas = canvasById("blame-picture");
  const chosen = addTabs("blame", data.blame.pictures, { at: "culprits" });
  const setTargets = explorable(canvas);

  /**
   * Gives each node its place in a column, and returns the column's height.
   * @type {(nodes: BlameNode[], scale: number) => number}
   */
  const stack = (nodes, scale) =>
    nodes.reduce((top, node) => {
      const [thickness, room] = [Math.max(node.ns * scale, 1), Math.max(node.ns * scale, ROW_PIXELS)];
      Object.assign(node, { top: top + (room - thickness) / 2, thickness });
      return top + room + GAP_PIXELS;
    }, 0);

  /** @type {(pen: Pen, nodes: BlameNode[], barX: number, textX: number, room: number) => void} */
  function drawNodes(pen, nodes, barX, textX, room) {
    for (const { name, ns, top, thickness } of nodes) {
      Object.assign(pen, { fillStyle: theme("quiet"), textAlign: "right" });
      pen.fillRect(barX, top, BAR_PIXELS, thickness);
      pen.fillText(duration(ns), textX + room, top + thickness / 2);
      label(pen, name, textX, top + thickness / 2, room - 60, theme("text"));
    }
  }

  function draw() {
    const { left, right, links } = blameGraph(chosen());
    const scale = Math.min(BAND_PIXELS, 2 * ROW_PIXELS * links.length) / Math.max(sum(left.map(({ ns }) => ns)), 1);
    const [pen, width] = prepare(canvas, Math.max(stack(left, scale), stack(right, scale)));
    const [from, middle, to] = [width * 0.33, width / 2, width * 0.67];

    /** @type {Target[]} */
    const bands = links.map(({ reason, victim, culprit }, index) => {
      const thickness = Math.max(reason.ns * scale, 1);
      const [start, end] = [victim, culprit].map((node) => node.top + node.used);
      [victim, culprit].forEach((node) => (node.used += reason.ns * scale));
      const curve = (/** @type {number[]} */ [y, x, toY]) => `C${middle} ${y} ${middle} ${toY} ${x} ${toY}`;
      const path = new Path2D(
        `M${from} ${start}${curve([start, to, end])}v${thickness}${curve([end + thickness, from, start + thickness])}Z`,
      );
      Object.assign(pen, { fillStyle: theme(reasonTone(reason)), globalAlpha: 0.6 });
      pen.fill(path);
      const detail = reason.detail && ` (${reason.detail})`;
      return {
        key: String(index),
        x: from,
        y: start,
        width: 24,
        height: thickness,
        words: () =>
          `${victim.name}: ${duration(reason.ns)}, ${percent(reason.ns, victim.ns)}\n${reason.name}${detail}`,
        open: matchingThreads(victim.name).length
          ? () => address.visit({ at: "threads", thread: victim.name })
          : undefined,
        contains: insideOf(pen, path),
      };
    });
    pen.globalAlpha = 1;
    drawNodes(pen, left, from - BAR_PIXELS, 0, from - BAR_PIXELS - 6);
    drawNodes(pen, right, to, to + BAR_PIXELS + 6, from - BAR_PIXELS - 6);
    const used = new Set(links.map(({ reason }) => reasonTone(reason)));
    fill(
      byId("blame-legend"),
      ...Object.entries(KEYS).map(([tone, words]) => used.has(tone) && legendKey(tone, words)),
    );
    setTargets(bands.map((band) => [band]));
  }

  fill(byId("bottleneck"), data.blame.bottleneck);
  address.watch(["blame"], draw);
  keepDrawn(draw);
}
