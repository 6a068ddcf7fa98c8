// Returns the function that draws it. `onMarker` gets the index of a delay that is clicked.
function heatMap(canvas, onMarker) {
  const { columns, lossy } = data.heat;
  const [left, top, axis, rows] = [56, 12, 22, columns[0].length];
  const rowHeight = Math.floor(200 / rows);
  const bottom = top + rows * rowHeight;
  const most = Math.max(...columns.flat());
  const upperBound = (row) => 10 ** (3 + row / 4);
  let [plotWidth, markers] = [0, []];
  const xOf = (ns) => left + (ns / Math.max(data.duration_ns, 1)) * plotWidth;
  const yOf = (ns) => bottom - clamp(4 * (Math.log10(ns) - 3) + 1, 0.5, rows) * rowHeight;
  const markerAt = (x, y, reach = 10) => markers.find((marker) => Math.hypot(marker.x - x, marker.y - y) < reach);

  function drawAxes(pen) {
    for (let row = 0; row < rows; row += 4) {
      const y = bottom - (row + 1) * rowHeight;
      pen.fillStyle = theme("line");
      pen.fillRect(left, y, plotWidth, 1);
      pen.fillStyle = theme("quiet");
      pen.textAlign = "right";
      pen.fillText(duration(upperBound(row), true), left - 8, y);
    }
    pen.textAlign = "center";
    for (const ns of ticks(0, data.duration_ns, plotWidth / 110)) {
      pen.fillText(duration(ns, true), Math.min(xOf(ns), left + plotWidth - 16), bottom + axis / 2 + 2);
    }
  }

  function draw() {
    const [pen, width] = prepare(canvas, bottom + axis);
    plotWidth = width - left - 10;
    const [cool, hot, unknown] = ["cool", "hot", "unknown"].map(theme);
    pen.fillStyle = theme("panel");
    pen.fillRect(left, top, plotWidth, bottom - top);
    drawAxes(pen);
    const edge = (column) => Math.round(left + (column * plotWidth) / columns.length);
    columns.forEach((counts, column) => {
      const paint = (colour, alpha, y, height) => {
        Object.assign(pen, { fillStyle: colour, globalAlpha: alpha });
        pen.fillRect(edge(column), y, edge(column + 1) - edge(column), height);
      };
      if (lossy[column]) paint(unknown, 0.35, top, bottom - top);
      counts.forEach((waits, row) => {
        if (waits === 0) return;
        paint(cool, 1, bottom - (row + 1) * rowHeight, rowHeight);
        paint(hot, Math.log(waits) / Math.log(most + 1), bottom - (row + 1) * rowHeight, rowHeight);
      });
    });
    Object.assign(pen, { globalAlpha: 1, textAlign: "center", font: "bold 11px system-ui, sans-serif" });
    markers = [];
    for (const [index, delay] of data.delays.entries()) {
      const [x, y] = [xOf(delay.at_ns), yOf(delay.duration_ns)];
      // The worse of two that would overlap is shown.
      if (markerAt(x, y, 17)) continue;
      markers.push({ index, x, y });
      pen.beginPath();
      pen.arc(x, y, 9, 0, 2 * Math.PI);
      Object.assign(pen, { fillStyle: theme("wait"), strokeStyle: theme("page") });
      pen.fill();
      pen.stroke();
      pen.fillStyle = "#fff";
      pen.fillText(index + 1, x, y + 0.5);
    }
  }

  addTips(canvas, (x, y) => {
    const marker = markerAt(x, y);
    canvas.style.cursor = marker ? "pointer" : "";
    if (marker) return data.delays[marker.index].lines[0];
    const column = Math.floor(((x - left) / plotWidth) * columns.length);
    const row = Math.floor((bottom - y) / rowHeight);
    const waits = columns[column]?.[row];
    if (!waits) return lossy[column] ? "Events were lost here" : undefined;
    const length = row ? `${duration(upperBound(row - 1))} to ${duration(upperBound(row))}` : "under 1 µs";
    return `${count(waits, "wait")} of ${length}\nat ${duration((column / columns.length) * data.duration_ns)}`;
  });
  canvas.addEventListener("click", (event) => {
    const marker = markerAt(event.offsetX, event.offsetY);
    if (marker) onMarker(marker.index);
  });
  return draw;
}
