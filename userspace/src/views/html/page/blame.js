// Victims on the left and what held them up on the right, joined by bands as thick as the time.
function blamePicture(canvas) {
  const [BAND_PIXELS, ROW_PIXELS, GAP_PIXELS, BAR_PIXELS] = [220, 18, 8, 6];
  const COLOURS = { neighbour: "task", own: "idle", quota: "throttled" };
  let [victims, bands] = [[], []];

  // Gives each node its place in a column, and returns the column's height.
  const stack = (nodes, scale) =>
    nodes.reduce((top, node) => {
      const [thickness, room] = [Math.max(node.ns * scale, 1), Math.max(node.ns * scale, ROW_PIXELS)];
      Object.assign(node, { top: top + (room - thickness) / 2, thickness, used: 0 });
      return top + room + GAP_PIXELS;
    }, 0);

  function draw() {
    const sum = (reasons) => reasons.reduce((total, { ns }) => total + ns, 0);
    const left = victims.map(({ name, reasons }) => ({ name, reasons, ns: sum(reasons) }));
    const links = left.flatMap((victim) => victim.reasons.map((reason) => ({ ...reason, victim })));
    // "Its own" is another thing for each victim.
    const keyOf = ({ name, victim }) => (name.startsWith("its own") ? `${name}\n${victim.name}` : name);
    const right = new Map();
    for (const link of links) {
      if (!right.has(keyOf(link))) right.set(keyOf(link), { name: link.name, ns: 0 });
      link.culprit = right.get(keyOf(link));
      link.culprit.ns += link.ns;
    }
    const scale = BAND_PIXELS / sum(left);
    const [pen, width] = prepare(canvas, Math.max(stack(left, scale), stack([...right.values()], scale)));
    const [from, to] = [width * 0.32, width * 0.68];

    bands = links.map((link) => {
      const [thickness, middle, path] = [Math.max(link.ns * scale, 1), width / 2, new Path2D()];
      const [start, end] = [link.victim, link.culprit].map((node) => node.top + (node.used += link.ns * scale) - link.ns * scale);
      path.moveTo(from, start);
      path.bezierCurveTo(middle, start, middle, end, to, end);
      path.lineTo(to, end + thickness);
      path.bezierCurveTo(middle, end + thickness, middle, start + thickness, from, start + thickness);
      pen.globalAlpha = 0.55;
      pen.fillStyle = theme(link.is_wait ? (COLOURS[link.relation] ?? "unknown") : "stall");
      pen.fill(path);
      const [percent, detail] = [Math.floor((100 * link.ns) / link.victim.ns), link.detail && ` (${link.detail})`];
      return { path, tip: `${link.victim.name}: ${duration(link.ns)}, ${percent}%\n${link.name}${detail}` };
    });
    pen.globalAlpha = 1;
    for (const [nodes, barX, textX] of [[left, from - BAR_PIXELS, 0], [right.values(), to, to + BAR_PIXELS + 6]]) {
      for (const { name, ns, top, thickness } of nodes) {
        const [y, room] = [top + thickness / 2, from - BAR_PIXELS - 6];
        pen.fillStyle = theme("quiet");
        pen.fillRect(barX, top, BAR_PIXELS, thickness);
        pen.textAlign = "right";
        pen.fillText(duration(ns), textX + room, y);
        label(pen, name, textX, y, room - 60, theme("text"));
      }
    }
  }

  addTips(canvas, (x, y) => {
    const isUnder = ({ path }) => canvas.getContext("2d").isPointInPath(path, x * devicePixelRatio, y * devicePixelRatio);
    return bands.findLast(isUnder)?.tip;
  });
  const show = (picture) => {
    victims = picture.victims;
    draw();
  };
  return { draw, show };
}
