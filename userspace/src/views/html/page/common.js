// The page's data, and helpers for making elements and formatting figures.
// Names come from traced programs. They reach the page only as text nodes and on canvases.

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {PageData} */
const data = JSON.parse(byId("data").textContent ?? "");

/** @type {(value: number, least: number, most: number) => number} */
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/**
 * Returns the item that has the lowest score. Among equals it is the first.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} score
 * @returns {T | undefined}
 */
const lowest = (items, score) => items.reduce((best, item) => (score(item) < score(best) ? item : best), items[0]);

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  fill(made, ...children);
  return made;
}

/** @type {(parent: Element, ...children: Child[]) => void} */
const fill = (parent, ...children) => parent.replaceChildren(.../** @type {Node[]} */ (children.filter(Boolean)));

/** @param {number} number */
const grouped = (number) => number.toLocaleString("en-US");

/** @type {(number: number, noun: string) => string} */
const count = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @type {(part: number, whole: number) => string} */
const percent = (part, whole) =>
  part > 0 && part < whole / 1000 ? "under 0.1%" : `${Number(((100 * part) / whole).toFixed(1))}%`;

/**
 * Formats a duration as the text reports do. A tick's label has as many figures as it needs.
 * @param {number} ns
 */
function duration(ns, isTick = false) {
  if (ns === 0) return "0";
  const units = /** @type {const} */ ([
    [999.5e6, 1e9, "s"],
    [999.5e3, 1e6, "ms"],
    [1e3, 1e3, "µs"],
  ]);
  const [, scale, unit] = units.find(([least]) => Math.abs(ns) >= least) ?? [0, 1, "ns"];
  const size = Math.abs(ns / scale);
  const decimals = scale === 1 ? 0 : Number(size < 99.95) + Number(size < 9.995);
  return `${ns < 0 ? "−" : ""}${isTick ? Number(size.toPrecision(9)) : size.toFixed(decimals)} ${unit}`;
}

/**
 * Formats a time of the report on the recording's clock, as `--time` takes it.
 * @param {number} ns
 */
const timestamp = (ns) =>
  ((data.subject.start_us + Math.floor((ns + data.subject.start_rest_ns) / 1000)) / 1e6).toFixed(6);

/**
 * Returns a button that copies a text, and says so.
 * @param {string} title
 * @param {() => string} text
 */
function copyButton(title, text) {
  const button = element("button", { className: "small", onblur: () => fill(button, title) }, title);
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text());
      fill(button, "Copied");
    } catch {
      // Browsers have no clipboard for a page that came over plain HTTP.
      prompt("Copy this:", text());
    }
  };
  return button;
}

/** @param {string} command */
const commandLine = (command) =>
  element(
    "span",
    { className: "command" },
    element("code", {}, command),
    copyButton("Copy", () => command),
  );

/**
 * Returns a bar with a stripe for each share of its length.
 * @param {[share: number, tone: string][]} shares
 */
function bar(shares) {
  const stripes = shares.map(([share, tone]) => {
    const stripe = element("i");
    Object.assign(stripe.style, { width: `${100 * share}%`, background: `var(--${tone})` });
    return stripe;
  });
  return element("span", { className: "bar" }, ...stripes);
}

/**
 * Returns an entry of a legend.
 * @param {string} tone
 * @param {string} words
 */
function legendKey(tone, words) {
  const swatch = element("i");
  swatch.style.background = `var(--${tone})`;
  return element("span", {}, swatch, words);
}
