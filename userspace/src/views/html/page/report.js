const CAUSES = {
  task: "behind other tasks",
  irq: "behind interrupts",
  softirq: "behind soft interrupts",
  throttled: "throttled by a quota",
  idle: "the CPU leaving idle",
  unknown: "unknown",
};
const THREAD_COLUMNS = [
  ["Thread", "name", String],
  ["Waited", "wait_ns", duration],
  ["Ran", "run_ns", duration],
  ["Switches", "switches", (number) => number.toLocaleString("en-US")],
  ["p50", "p50_ns", duration],
  ["p99", "p99_ns", duration],
  ["Max", "max_ns", duration],
  ["Main cause", "cause", String],
];
const THREADS_AT_FIRST = 12;

function showFindings() {
  const subject = [data.file, data.host, data.kernel && `Linux ${data.kernel}`, data.cpus && count(data.cpus, "CPU")];
  byId("subject").textContent = [...subject, `${duration(data.duration_ns)} from ${data.start}`].filter(Boolean).join(" · ");
  document.title += data.host ? `: ${data.host}` : "";
  byId("findings").append(...data.findings.map((finding) => element("li", finding)));
  const total = data.causes.reduce((sum, [, ns]) => sum + ns, 0);
  if (total) byId("cause-legend").append(element("span", `${duration(total)} of waiting in all:`));
  for (const [cause, ns] of data.causes.toSorted((a, b) => b[1] - a[1]).filter(([, ns]) => ns >= total / 200)) {
    const [share, key, entry] = [element("span"), element("i"), element("span", `${Math.round((100 * ns) / total)}% ${CAUSES[cause]}`)];
    share.style.flexGrow = (100 * ns) / total;
    share.style.background = key.style.background = `var(--${cause})`;
    entry.prepend(key);
    byId("causes").append(share);
    byId("cause-legend").append(entry);
  }
}

function showRequests({ summary, worst }) {
  byId("request-summary").append(...summary.map((line) => element("li", line)));
  byId("request-panel").hidden = !worst.length;
}

function showThreads() {
  let [sortKey, isDescending, limit] = ["wait_ns", true, THREADS_AT_FIRST];
  const render = () => {
    const wanted = byId("thread-search").value.toLowerCase();
    const order = (a, b) => (typeof a === "string" ? a.localeCompare(b) : a - b) * (isDescending ? -1 : 1);
    const threads = data.threads.filter(({ name, cause }) => `${name} ${cause}`.toLowerCase().includes(wanted));
    threads.sort((a, b) => order(a[sortKey], b[sortKey]));
    const rows = threads.slice(0, limit).map((thread) => {
      const row = element("tr");
      row.append(...THREAD_COLUMNS.map(([, key, format]) => element("td", format(thread[key]))));
      return row;
    });
    byId("thread-rows").replaceChildren(...rows);
    const kept = data.threads.length < data.thread_count ? `; the report has the ${data.threads.length} that waited longest` : "";
    byId("thread-count").textContent = `${rows.length} of ${count(data.thread_count, "thread")}${kept}`;
    byId("more-threads").hidden = threads.length <= limit;
    THREAD_COLUMNS.forEach(([, key], index) => {
      byId("thread-head").children[index].ariaSort = key !== sortKey ? null : isDescending ? "descending" : "ascending";
    });
  };
  for (const [title, key, format] of THREAD_COLUMNS) {
    const onclick = () => {
      [sortKey, isDescending] = [key, key === sortKey ? !isDescending : format !== String];
      render();
    };
    byId("thread-head").appendChild(element("th")).append(element("button", title, { onclick }));
  }
  byId("thread-search").oninput = render;
  byId("more-threads").onclick = () => {
    limit = Infinity;
    render();
  };
  render();
}

function showStalls({ resources, notes }) {
  for (const { name, stalled_ns, count, max_ns, holders } of resources) {
    const cells = [name, duration(stalled_ns), count.toLocaleString("en-US"), duration(max_ns), holders];
    byId("stall-rows").appendChild(element("tr")).append(...cells.map((cell) => element("td", cell)));
  }
  byId("stall-notes").textContent = notes.join(" ");
}

function showHealth() {
  const { samples, lost, unnamed_samples, unmapped_samples, findings } = data.health;
  byId("health-counts").textContent =
    `${count(samples, "sample")}, ${count(lost, "record")} lost. ` +
    `${count(unnamed_samples, "sample")} without a name, ${unmapped_samples} without a mapping.`;
  byId("health").append(...findings.map((note) => element("li", note)));
}

// Returns the functions that draw each picture again.
function showPictures() {
  const drawers = [];
  const addDelays = (prefix, delays) => {
    const { draw, show } = timeline(prefix);
    const titles = delays.map((delay, index) => `${index + 1}. ${duration(delay.duration_ns)} ${delay.thread}`);
    drawers.push(draw);
    return addTabs(byId(`${prefix}delay-tabs`), titles, (index) => {
      byId(`${prefix}explanation`).textContent = delays[index].lines.join("\n");
      show(delays[index]);
    });
  };
  if (data.requests?.worst.length) addDelays("request-", data.requests.worst);
  const chooseDelay = data.delays.length && addDelays("", data.delays);
  if (data.heat) {
    drawers.push(heatMap(byId("heat"), (index) => {
      chooseDelay(index);
      byId("delays-section").scrollIntoView({ behavior: "smooth", block: "nearest" });
    }));
  }
  if (data.blame.pictures.length) {
    const [{ draw, show }, { pictures, bottleneck }] = [blamePicture(byId("blame")), data.blame];
    byId("bottleneck").textContent = bottleneck;
    byId("stall-key").hidden = !data.stalls;
    addTabs(byId("blame-tabs"), pictures.map((picture) => picture.title), (index) => show(pictures[index]));
    drawers.push(draw);
  }
  if (data.flames.length) {
    const { draw, show } = flameGraph(byId("flame"));
    addTabs(byId("flame-tabs"), data.flames.map((flame) => flame.title), (index) => show(data.flames[index]));
    drawers.push(draw);
  }
  return drawers;
}

const contents = { requests: data.requests, blame: data.blame.pictures.length, heat: data.heat, delays: data.delays.length, stalls: data.stalls, threads: data.threads.length, flames: data.flames.length };
Object.entries(contents).forEach(([name, hasAny]) => (byId(`${name}-section`).hidden = !hasAny));
showFindings();
if (data.requests) showRequests(data.requests);
showThreads();
if (data.stalls) showStalls(data.stalls);
showHealth();
const drawers = showPictures();
const drawAll = () => drawers.forEach((draw) => draw());
addEventListener("resize", drawAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
drawAll();
