// Names come from traced programs. They reach the page only as text nodes and on canvases.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const count = (number, noun) => `${number.toLocaleString("en-US")} ${noun}${number === 1 ? "" : "s"}`;

function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

// To three figures. A tick's label leaves out trailing zeroes.
function duration(ns, isTick = false) {
  if (ns === 0) return "0";
  const units = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];
  const [scale, unit] = units.find(([scale]) => Math.abs(ns) >= scale * 0.9995) ?? units[3];
  const value = ns / scale;
  const isWhole = scale === 1 || Math.abs(value) >= 99.95;
  return `${isTick ? Number(value.toPrecision(7)) : isWhole ? Math.round(value) : value.toPrecision(3)} ${unit}`;
}

// Round numbers from `from` to `to`, about `wanted` of them.
function ticks(from, to, wanted) {
  const rough = Math.max((to - from) / wanted, 1);
  const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(rough))).find((n) => n >= rough);
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step + 0);
}

// Clears a canvas and sizes it for the screen. Returns its pen and its width.
function prepare(canvas, height) {
  canvas.style.height = `${height}px`;
  const width = canvas.clientWidth;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return [pen, width];
}

// Writes as much of the text as fits.
function label(pen, text, x, y, room, colour) {
  if (room < 24) return;
  let kept = Math.min(text.length, Math.floor(room / 4));
  const cut = () => (kept < text.length ? `${text.slice(0, kept)}…` : text);
  while (kept > 1 && pen.measureText(cut()).width > room) kept -= 1;
  pen.fillStyle = colour;
  pen.textAlign = "left";
  pen.fillText(cut(), x, y);
}

// `describe` gives the text for a point of the canvas, if there is any.
function addTips(canvas, describe) {
  const tip = byId("tip");
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  canvas.addEventListener("pointermove", (event) => {
    tip.textContent = describe(event.offsetX, event.offsetY) ?? "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
  });
}

// Returns a function that chooses one by its index.
function addTabs(container, titles, onChoice) {
  const choose = (chosen) => {
    [...container.children].forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    onChoice(chosen);
  };
  container.append(...titles.map((title, index) => element("button", title, { onclick: () => choose(index) })));
  choose(0);
  return choose;
}
