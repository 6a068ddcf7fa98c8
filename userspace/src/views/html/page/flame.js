// Returns the functions that draw it, and that change the profile that it shows.
function flameGraph(canvas) {
  const rowHeight = 20;
  // `path` leads from the root to the node that has the whole width.
  let [profile, path, boxes] = [null, [], []];
  const boxAt = (x, y) => boxes.find((box) => box.depth === Math.floor(y / rowHeight) && x >= box.x && x < box.x + box.width);

  function layOut(node, parent, x, width) {
    const box = { node, parent, x, width, depth: parent ? parent.depth + 1 : 0 };
    boxes.push(box);
    const widened = path[box.depth + 1];
    if (widened) return layOut(widened, box, x, width);
    for (const child of node[3]) {
      const share = (child[1] / node[1]) * width;
      if (share >= 1) layOut(child, box, x, share);
      x += share;
    }
  }

  function draw() {
    boxes = [];
    layOut(profile.root, null, 0, canvas.clientWidth);
    const [pen] = prepare(canvas, (Math.max(...boxes.map((box) => box.depth)) + 1) * rowHeight);
    const fills = Object.fromEntries(["thread", "user", "kernel", "label", "text"].map((kind) => [kind, theme(kind)]));
    for (const { node: [name, , kind], x, width, depth } of boxes) {
      pen.fillStyle = fills[kind];
      pen.fillRect(x, depth * rowHeight, Math.max(width - 1, 0.5), rowHeight - 1);
      label(pen, name, x + 5, (depth + 0.5) * rowHeight, width - 10, fills.text);
    }
    canvas.dataset.widest = path.at(-1)[0];
  }

  function show(chosen) {
    [profile, path] = [chosen, [chosen.root]];
    draw();
  }

  canvas.addEventListener("click", (event) => {
    const chosen = [];
    for (let box = boxAt(event.offsetX, event.offsetY); box; box = box.parent) chosen.unshift(box.node);
    path = chosen.length ? chosen : [profile.root];
    draw();
  });
  addTips(canvas, (x, y) => {
    const [name, width] = boxAt(x, y)?.node ?? [];
    if (!width) return undefined;
    const amount = profile.unit === "ns" ? duration(width) : count(width, "sample");
    return `${name}\n${amount}, ${((100 * width) / profile.root[1]).toFixed(1)}%`;
  });
  return { draw, show };
}
