// Draws one row of slices. Slices that are too thin to see, and merged ones, are summed for each column of pixels, and
// fill as much of the row's height as they fill of the column's time.

/**
 * A row of a waterfall, or a lane.
 * @typedef {object} Track
 * @property {HTMLElement} beside The element that has the row's words, and gives the row its place.
 * @property {Slice[]} slices
 * @property {(slice: Slice) => string} tone
 * @property {(slice: Slice) => string} words
 * @property {(slice: Slice) => string} [text] What to write on a slice.
 * @property {Track[]} [parts] The tracks whose slices are drawn over this one's.
 * @property {boolean} [isThread]
 */

const SLICE_PIXELS = 18;

/**
 * For each tone, the share of each column of pixels that it has.
 * @typedef {Map<string, Map<number, number>>} Shares
 */

/**
 * Adds a tone that has `density` of the time from `left` to `right`.
 * @type {(shares: Shares, tone: string, left: number, right: number, density: number) => void}
 */
function addShare(shares, tone, left, right, density) {
  const columns = shares.get(tone) ?? new Map();
  shares.set(tone, columns);
  for (let x = Math.floor(left); x < right; x += 1) {
    columns.set(x, (columns.get(x) ?? 0) + (Math.min(x + 1, right) - Math.max(x, left)) * density);
  }
}

/** @type {(pen: Pen, shares: Shares, y: number) => void} */
function drawShares(pen, shares, y) {
  const LEAST_PIXELS = 3;
  /** @type {Map<number, number>[]} */
  const [totals, filled] = [new Map(), new Map()];
  shares.forEach((columns) => columns.forEach((share, x) => totals.set(x, (totals.get(x) ?? 0) + share)));
  const isRest = (/** @type {[string, unknown]} */ [tone]) => Number(tone === "blocked" || tone === "unknown");
  for (const [tone, columns] of [...shares].sort((a, b) => isRest(a) - isRest(b))) {
    pen.fillStyle = theme(tone);
    for (const [x, share] of columns) {
      const total = totals.get(x) ?? share;
      const height = (share / total) * clamp(total * SLICE_PIXELS, LEAST_PIXELS, SLICE_PIXELS);
      filled.set(x, (filled.get(x) ?? 0) + height);
      pen.fillRect(x, y + SLICE_PIXELS - (filled.get(x) ?? 0), 1, height);
    }
  }
}

/** @type {(pen: Pen, track: Track, y: number, xOf: (ns: number) => number) => void} */
function drawTrack(pen, track, y, xOf) {
  /** A merged slice that is denser than this looks whole, and so is drawn as one. */
  const WHOLE_DENSITY = 0.9;
  /** @type {Shares} */
  const shares = new Map();
  for (const row of [track, ...(track.parts ?? [])]) {
    for (const slice of row.slices) {
      const [start, ns, , more] = slice;
      const [left, right] = [xOf(start), xOf(start + ns)];
      const merged = Object.entries(more?.merged ?? { [row.tone(slice)]: ns });
      const isWhole = !more?.merged || (!row.text && merged[0][1] > WHOLE_DENSITY * ns);
      if (right <= left) continue;
      if (!isWhole || (right - left < 1 && track.slices.length + Number(row !== track) > 1)) {
        merged.forEach(([tone, part]) => addShare(shares, tone === "thread" ? "whole" : tone, left, right, part / ns));
        continue;
      }
      pen.fillStyle = theme(row.tone(slice));
      pen.fillRect(
        left,
        y,
        row.text && right - left > 4 ? right - left - 0.5 : Math.max(right - left, 1),
        SLICE_PIXELS,
      );
      if (row.text) label(pen, row.text(slice), left + 5, y + SLICE_PIXELS / 2 + 0.5, right - left - 10, inkOver(pen));
    }
  }
  drawShares(pen, shares, y);
}
