// Helpers for drawing on a canvas.

/** @typedef {CanvasRenderingContext2D} Pen */

const darkScheme = matchMedia("(prefers-color-scheme: dark)");
/** @type {Map<string, string>} */
const colours = new Map();
darkScheme.addEventListener("change", () => colours.clear());

/**
 * Returns a colour of the style sheet.
 * @param {string} name
 */
function theme(name) {
  const colour = colours.get(name) ?? getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  colours.set(name, colour);
  return colour;
}

/** @param {string} id */
const canvasById = (id) => /** @type {HTMLCanvasElement} */ (byId(id));

/**
 * Calls `draw` again whenever the window's size or the colour scheme changes.
 * @param {() => void} draw
 */
function keepDrawn(draw) {
  addEventListener("resize", draw);
  darkScheme.addEventListener("change", draw);
}

/**
 * Clears a canvas and sizes it for the screen. Returns its pen and its width.
 * @param {HTMLCanvasElement} canvas
 * @param {number} height
 * @returns {[Pen, number]}
 */
function prepare(canvas, height) {
  canvas.style.height = `${height}px`;
  const width = canvas.clientWidth;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = /** @type {Pen} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return [pen, width];
}

/**
 * Writes as much of the text as fits in `room`.
 * @type {(pen: Pen, text: string, x: number, y: number, room: number, colour: string) => void}
 */
function label(pen, text, x, y, room, colour) {
  if (room < 24) return;
  let kept = Math.min(text.length, Math.floor(room / 4));
  const cut = () => (kept < text.length ? `${text.slice(0, kept)}…` : text);
  while (kept > 1 && pen.measureText(cut()).width > room) kept -= 1;
  Object.assign(pen, { fillStyle: colour, textAlign: "left" });
  pen.fillText(cut(), x, y);
}

/**
 * Draws a vertical line at each round time from `from` to `to`, with its label at `labelY`.
 * @param {Pen} pen
 * @param {{from: number, to: number, left: number, width: number, top: number, bottom: number, labelY: number}} axis
 */
function drawTimeAxis(pen, { from, to, left, width, top, bottom, labelY }) {
  const rough = Math.max((to - from) / Math.max(width / 100, 1), 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const [line, quiet] = [theme("line"), theme("quiet")];
  for (let index = Math.ceil(from / step); index * step <= to; index += 1) {
    const [x, text] = [left + ((index * step - from) / (to - from)) * width, duration(index * step, true)];
    const half = pen.measureText(text).width / 2;
    pen.fillStyle = line;
    pen.fillRect(Math.round(x), top, 1, bottom - top);
    Object.assign(pen, { fillStyle: quiet, textAlign: "center" });
    pen.fillText(text, clamp(x, half, left + width - half), labelY);
  }
}

/**
 * Returns black or white, whichever reads better on the pen's opaque fill.
 * @param {Pen} pen
 */
function inkOver(pen) {
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(String(pen.fillStyle).slice(at, at + 2), 16));
  return 0.3 * red + 0.59 * green + 0.11 * blue > 145 ? "#11151c" : "#ffffff";
}

/**
 * Returns the test of whether a point of the pen's canvas lies in a shape.
 * @type {(pen: Pen, shape: Path2D) => (x: number, y: number) => boolean}
 */
const insideOf = (pen, shape) => (x, y) => pen.isPointInPath(shape, x * devicePixelRatio, y * devicePixelRatio);
