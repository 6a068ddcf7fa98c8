// The flame graphs, which can be searched and zoomed. The address has the zoomed frame as its path of child indices.

/**
 * Returns the paths of the frames whose names contain one of the words between `|`. A frame inside a match is left
 * out, so that the widths add up.
 * @type {(frame: Frame, words: string[], path?: number[]) => {path: number[], width: number}[]}
 */
const matchesIn = (frame, words, path = []) =>
  path.length && isMatch(frame, words)
    ? [{ path, width: frame[1] }]
    : frame[3].flatMap((child, index) => matchesIn(child, words, [...path, index]));

/** @type {(frame: Frame, words: string[]) => boolean} */
const isMatch = ([name], words) => words.some((word) => name.toLowerCase().includes(word));

function showFlames() {
  const [ROW_PIXELS, LEAST_PIXELS, CALLERS_SHOWN] = [19, 2, 3];
  const [canvas, search] = [canvasById("flame-graph"), /** @type {HTMLInputElement} */ (byId("flame-search"))];
  const chosen = addTabs("flame", data.flames, { at: "stacks", frame: null });
  const wanted = () =>
    address
      .get("find")
      .toLowerCase()
      .split("|")
      .map((word) => word.trim())
      .filter(Boolean);
  const zoomTo = (/** @type {number[]} */ path) => address.go({ at: "stacks", frame: path.join("_") });
  const zoomOut = () => zoomTo(zoomed().path.slice(0, -1));
  const setTargets = explorable(canvas, { Backspace: zoomOut, Escape: () => zoomTo([]), "/": () => search.focus() });

  /** Returns the frames from the root to the zoomed one, as far as the address names real frames. */
  function zoomed() {
    const [frames, path] = [[chosen().root], address.numbers("frame")];
    for (const index of path) {
      const child = frames[frames.length - 1][3][index];
      if (!child) break;
      frames.push(child);
    }
    return { frames, path: path.slice(0, frames.length - 1) };
  }

  /** @param {number} width */
  function weight(width) {
    const { unit, root } = chosen();
    return `${unit === "ns" ? duration(width) : count(width, "sample")}, ${percent(width, root[1])}`;
  }

  /** Returns the boxes of each row. The zoomed frame and its nearest callers have the whole width. */
  function layOut() {
    const zoom = zoomed().path;
    /** @type {{frame: Frame, path: number[], x: number, width: number}[][]} */
    const rows = [];
    /** @type {(frame: Frame, path: number[], x: number, width: number) => void} */
    const place = (frame, path, x, width) => {
      (rows[path.length] ??= []).push({ frame, path, x, width });
      frame[3].forEach((child, index) => {
        const share =
          path.length < zoom.length ? (index === zoom[path.length] ? width : 0) : (child[1] / frame[1]) * width;
        if (share >= LEAST_PIXELS) place(child, [...path, index], x, share);
        x += share;
      });
    };
    place(chosen().root, [], 0, canvas.clientWidth);
    return rows.slice(Math.max(zoom.length - CALLERS_SHOWN, 0));
  }

  function draw() {
    const [rows, words, zoom] = [layOut(), wanted(), zoomed().path];
    const [pen] = prepare(canvas, rows.length * ROW_PIXELS);
    const fills = Object.fromEntries(
      ["thread", "user", "kernel", "label", "match", "text"].map((kind) => [kind, theme(kind)]),
    );
    const targets = rows.map((row, index) =>
      row.map(({ frame, path, x, width }) => {
        const [[name, total, kind], y, isFound] = [frame, index * ROW_PIXELS, path.length > 0 && isMatch(frame, words)];
        const isFaint = !isFound && (words.length > 0 || path.length < zoom.length);
        Object.assign(pen, { fillStyle: fills[isFound ? "match" : kind], globalAlpha: isFaint ? 0.45 : 1 });
        pen.fillRect(x, y, Math.max(width - 1, 0.5), ROW_PIXELS - 1);
        pen.globalAlpha = 1;
        label(pen, name, x + 5, y + ROW_PIXELS / 2, width - 10, isFound ? inkOver(pen) : fills.text);
        return {
          key: path.join("_"),
          x,
          y,
          width,
          height: ROW_PIXELS,
          words: () => `${name}\n${weight(total)}`,
          open: () => zoomTo(path),
        };
      }),
    );
    setTargets(targets, zoom.join("_"));
  }

  function showTrail() {
    const { frames, path } = zoomed();
    const crumbs = frames.map(([name], depth) =>
      address.link({ at: "stacks", frame: path.slice(0, depth).join("_") }, [name], true),
    );
    const shown = crumbs.length > 5 ? [crumbs[0], crumbs[1], element("span", {}, "…"), ...crumbs.slice(-2)] : crumbs;
    fill(byId("flame-trail"), ...shown, element("span", { className: "quiet" }, weight(frames[path.length][1])));
    ["flame-out", "flame-reset"].forEach((id) => (byId(id).ariaDisabled = String(!path.length)));
  }

  const matches = () => matchesIn(chosen().root, wanted()).sort((a, b) => b.width - a.width);

  function showMatches() {
    const found = matches();
    search.value = address.get("find");
    byId("flame-next").hidden = !found.length;
    fill(
      byId("flame-found"),
      found.length
        ? `The matches have ${weight(sum(found.map(({ width }) => width)))}`
        : wanted().length > 0 && "No frame matches.",
    );
  }

  function zoomToNextMatch() {
    const found = matches();
    const next = found[(found.findIndex(({ path }) => path.join("_") === address.get("frame")) + 1) % found.length];
    if (next) zoomTo(next.path);
  }

  search.oninput = () => address.adjust({ at: "stacks", find: search.value });
  search.onkeydown = (event) => void (event.key === "Enter" && zoomToNextMatch());
  byId("flame-next").onclick = zoomToNextMatch;
  byId("flame-out").onclick = zoomOut;
  byId("flame-reset").onclick = () => zoomTo([]);
  address.watch(["flame", "frame", "find"], () => [showTrail, showMatches, draw].forEach((show) => show()));
  keepDrawn(draw);
}
