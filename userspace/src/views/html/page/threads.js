// The table of threads, which can be searched and sorted, and the bar of all that they lost.

/**
 * Returns the threads whose name or cause contains the text.
 * @param {string} text
 */
const matchingThreads = (text) =>
  data.threads.rows.filter(({ name, cause }) => `${name} ${cause}`.toLowerCase().includes(text.toLowerCase()));

/**
 * Returns the longest example of a thread's stalls or waits.
 * @type {(tid: number, kind: string) => Example | undefined}
 */
const threadExample = (tid, kind) => data.examples.find((example) => example.tid === tid && example.kind === kind);

function showCauses() {
  /** @type {Record<string, [tone: string, words: string]>} */
  const CAUSES = {
    stall: ["stall", "stalled"],
    task: ["wait", "behind other tasks"],
    irq: ["queue", "behind interrupts"],
    softirq: ["call", "behind soft interrupts"],
    throttled: ["quota", "throttled by a quota"],
    idle: ["parked", "the CPU leaving idle"],
    unknown: ["unknown", "waiting for an unknown reason"],
  };
  const total = sum(data.threads.causes.map(([, ns]) => ns));
  const shown = data.threads.causes.filter(([, ns]) => ns >= total / 200).sort((a, b) => b[1] - a[1]);
  fill(byId("causes"), total > 0 && bar(shown.map(([cause, ns]) => [ns / total, CAUSES[cause][0]])));
  fill(
    byId("cause-legend"),
    ...shown.map(([cause, ns]) => legendKey(CAUSES[cause][0], `${duration(ns)} ${CAUSES[cause][1]}`)),
  );
}

function showThreads() {
  const [ROWS_AT_FIRST, MORE_ROWS] = [12, 200];
  const search = /** @type {HTMLInputElement} */ (byId("thread-search"));
  const hasStalls = data.threads.rows.some((row) => row.stalled_ns);
  /** @type {(Column<Thread> & {key: keyof Thread})[]} */
  const all = [
    { title: "Thread", key: "name", cell: (row) => row.name, isText: true },
    { title: "Stalled", key: "stalled_ns", cell: (row) => amount(row.stalled_ns) },
    {
      title: "Max stall",
      key: "max_stall_ns",
      cell: (row) => exampleLink(threadExample(row.tid, "stall"), amount(row.max_stall_ns)),
    },
    { title: "Waited", key: "wait_ns", cell: (row) => amount(row.wait_ns) },
    { title: "p99 wait", key: "p99_ns", cell: (row) => amount(row.p99_ns) },
    {
      title: "Max wait",
      key: "max_ns",
      cell: (row) => exampleLink(threadExample(row.tid, "wait"), amount(row.max_ns)),
    },
    { title: "Ran", key: "run_ns", cell: (row) => amount(row.run_ns) },
    { title: "Main cause", key: "cause", cell: (row) => row.cause, isText: true },
  ];
  const columns = all.filter(({ key }) => hasStalls || !key.includes("stall"));
  const limit = () => address.numbers("rows")[0] ?? ROWS_AT_FIRST;
  const buttons = columns.map(({ title, key, isText }) => {
    const [first, second] = isText ? [key, `-${key}`] : [`-${key}`, key];
    return element(
      "button",
      { onclick: () => address.go({ at: "threads", sort: address.get("sort") === first ? second : first }) },
      title,
    );
  });
  const head = headRow(columns, (column) => buttons[columns.findIndex((it) => it === column)]);

  function show() {
    const [threads, sign] = [matchingThreads(address.get("thread")), address.get("sort").startsWith("-") ? -1 : 1];
    const key = columns.find((column) => column.key === address.get("sort").replace("-", ""))?.key;
    if (key)
      threads.sort(
        (a, b) => sign * (typeof a[key] === "string" ? a[key].localeCompare(String(b[key])) : a[key] - Number(b[key])),
      );
    columns.forEach(
      (column, index) =>
        (head.cells[index].ariaSort = column.key !== key ? null : sign < 0 ? "descending" : "ascending"),
    );
    const shown = threads.slice(0, limit());
    fill(byId("thread-rows"), ...shown.map((row) => bodyRow(columns, row)));
    const { rows, count: total } = data.threads;
    const kept = rows.length < total ? `; the page has the ${grouped(rows.length)} that lost most` : "";
    fill(byId("thread-count"), `${grouped(shown.length)} of ${count(total, "thread")}${kept}`);
    byId("more-threads").hidden = threads.length <= shown.length;
    search.value = address.get("thread");
  }

  showCauses();
  fill(byId("thread-notes"), ...data.threads.notes.map((note) => element("p", {}, note)));
  fill(byId("thread-head"), head);
  search.oninput = () => address.adjust({ at: "threads", thread: search.value });
  byId("more-threads").onclick = () => address.adjust({ at: "threads", rows: limit() + MORE_ROWS });
  address.watch(["thread", "sort", "rows"], show);
}
