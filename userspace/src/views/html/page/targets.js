// Makes a picture work by pointer and by keyboard alike. The picture lists its targets in rows. Pointing at a target,
// or moving to it with the arrow keys, shows its words, and a click or Enter opens it.

/**
 * @typedef {object} Target
 * @property {string} key What identifies the target when the picture is drawn again.
 * @property {number} x
 * @property {number} y
 * @property {number} width
 * @property {number} height
 * @property {() => string} words
 * @property {() => void} [open]
 * @property {(x: number, y: number) => boolean} [contains] The true shape, if the target is no rectangle.
 */

/** @type {(words: string, x: number, y: number) => void} */
function showTip(words, x, y) {
  const tip = byId("tip");
  tip.hidden = !words;
  if (tip.textContent !== words) fill(tip, words);
  const rightmost = Math.max(document.documentElement.clientWidth - tip.offsetWidth - 8, 0);
  tip.style.left = `${clamp(x, 0, rightmost) + scrollX}px`;
  tip.style.top = `${(y + tip.offsetHeight > innerHeight ? y - tip.offsetHeight - 32 : y) + scrollY}px`;
}

/**
 * Returns the function to which the picture gives its rows of targets, from top to bottom, after each drawing.
 * @param {HTMLCanvasElement} canvas
 * @param {Record<string, () => void>} keys What other keys do, by names such as `Escape` or `Shift+ArrowLeft`.
 * @returns {(rows: Target[][], firstKey?: string) => void}
 */
function explorable(canvas, keys = {}) {
  /** A thin target counts as this many pixels wider on each side, and a press that moves further is a drag. */
  const SLACK = 3;
  const ring = element("div", { className: "ring", hidden: true });
  /** @type {Target[][]} */
  let rows = [];
  /** @type {Target | undefined} */
  let current;
  let [pressedX, isByKeyboard] = [0, false];
  canvas.after(ring);
  canvas.tabIndex = 0;
  canvas.role = "application";

  /** @type {(target: Target, x: number) => number} */
  const distance = (target, x) => Math.max(target.x - x, x - target.x - target.width, 0);

  /** @param {MouseEvent} event */
  function targetAt({ offsetX: x, offsetY: y }) {
    const isNear = (/** @type {Target} */ it) => y >= it.y && y < it.y + it.height && distance(it, x) <= SLACK;
    return lowest(
      rows.flat().filter((it) => it.contains?.(x, y) ?? isNear(it)),
      (it) => (it.contains ? -1 : distance(it, x)),
    );
  }

  function showCurrent() {
    ring.hidden = !current || !isByKeyboard;
    if (!current || !isByKeyboard) return showTip("", 0, 0);
    const { x, y, width, height } = current;
    const [left, top] = [canvas.offsetLeft + x, canvas.offsetTop + y];
    Object.assign(ring.style, { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` });
    ring.scrollIntoView({ block: "nearest" });
    const box = ring.getBoundingClientRect();
    showTip(current.words(), box.left + Math.min(width / 2, 40), box.bottom + 8);
  }

  /**
   * Returns the target of the row that shares most of its width with `from`, or else the nearest.
   * @type {(row: Target[] | undefined, from: Target) => Target | undefined}
   */
  const across = (row, from) =>
    lowest(row ?? [], (it) => Math.max(it.x, from.x) - Math.min(it.x + it.width, from.x + from.width));

  /** @type {(key: string, from: Target) => Target | undefined} */
  function neighbour(key, from) {
    const place = rows.findIndex((row) => row.includes(from));
    const [row, index] = [rows[place], rows[place].indexOf(from)];
    if (key === "ArrowUp" || key === "ArrowDown")
      return across(rows[place + (key === "ArrowUp" ? -1 : 1)], from) ?? from;
    const wanted = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: row.length }[key];
    return wanted === undefined ? undefined : row[clamp(wanted, 0, row.length - 1)];
  }

  canvas.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const own = (event.shiftKey && keys[`Shift+${event.key}`]) || keys[event.key];
    const next = current && neighbour(event.key, current);
    if (own) own();
    else if (next) current = next;
    else if (event.key === "Enter" || event.key === " ") current?.open?.();
    else return;
    event.preventDefault();
    isByKeyboard = document.activeElement === canvas;
    showCurrent();
  });
  for (const type of ["focus", "blur"]) {
    canvas.addEventListener(type, () => {
      isByKeyboard = canvas.matches(":focus-visible");
      showCurrent();
    });
  }
  canvas.addEventListener("pointerdown", (event) => {
    [pressedX, isByKeyboard, ring.hidden] = [event.clientX, false, true];
  });
  canvas.addEventListener("click", (event) => {
    const target = Math.abs(event.clientX - pressedX) <= SLACK && targetAt(event);
    if (target) (current = target).open?.();
  });
  canvas.addEventListener("pointerleave", () => isByKeyboard || showTip("", 0, 0));
  canvas.addEventListener("pointermove", (event) => {
    const target = event.buttons ? undefined : targetAt(event);
    canvas.classList.toggle("leads", Boolean(target?.open));
    showTip(target?.words() ?? "", event.clientX + 14, event.clientY + 16);
  });

  return (drawn, firstKey) => {
    rows = drawn.filter((row) => row.length > 0);
    const [all, before] = [rows.flat(), current];
    const [same, first] = [before?.key, firstKey].map((key) => all.find((target) => target.key === key));
    const hasFocus = document.activeElement === canvas;
    const nearby =
      hasFocus &&
      before &&
      across(
        lowest(rows, ([{ y }]) => Math.abs(y - before.y)),
        before,
      );
    current = (hasFocus ? same : first) || same || nearby || first || all[0];
    if (isByKeyboard) showCurrent();
  };
}
