// Fills the page's text and tables, starts its pictures, and lists its contents.

function showSubject() {
  const { file, host, kernel, cpus, duration_ns, filter, incomplete } = data.subject;
  const facts = [
    file,
    host,
    kernel && `Linux ${kernel}`,
    cpus && count(cpus, "CPU"),
    `${duration(duration_ns)} from ${timestamp(0)}`,
  ];
  document.title = `${data.heading} · perfweave`;
  fill(byId("heading"), data.heading);
  fill(byId("subject"), facts.filter(Boolean).join(" · "));
  const rest = ". Every finding, figure and ranking here covers only that part of the recording.";
  fill(
    byId("notices"),
    incomplete && element("p", { id: "incomplete" }, incomplete),
    filter && element("p", { id: "filtered" }, "This page is filtered by ", element("code", {}, filter.trim()), rest),
  );
}

function showFindings() {
  const mostNs = Math.max(...data.findings.map((finding) => finding.lost_ns), 1);
  const items = data.findings.map(({ kind, sentence, lost_ns, example: id, command }, index) => {
    const example = exampleById(id);
    const evidence =
      example &&
      exampleLink(
        example,
        `See the ${duration(example.duration_ns)} ${example.kind === "other" ? "example" : example.kind} →`,
      );
    const cost = [
      element("strong", {}, duration(lost_ns)),
      bar([[lost_ns / mostNs, "quiet"]]),
      element("span", { className: "quiet" }, kind.replaceAll("_", " ")),
    ];
    return element(
      "li",
      { id: `finding-${index + 1}`, tabIndex: -1 },
      element(
        "div",
        {},
        element("p", { className: "sentence" }, sentence),
        element("p", { className: "leads-to" }, evidence, commandLine(command)),
      ),
      element("div", { className: "cost", title: "The time that this cost" }, ...cost),
    );
  });
  fill(byId("finding-list"), ...items);
  fill(byId("closing"), ...[data.verdict, ...data.not_shown].map((line) => element("p", {}, line)));
}

function showRequests() {
  const { summary, groups } = data.requests ?? { summary: [], groups: [] };
  /** @type {Column<RequestGroup>[]} */
  const columns = [
    { title: "Server and label", cell: (row) => row.name, isText: true },
    { title: "Requests", cell: (row) => grouped(row.count) },
    { title: "p50", cell: (row) => amount(row.p50_ns) },
    { title: "p99", cell: (row) => amount(row.p99_ns) },
    { title: "Max", cell: (row) => exampleLink(exampleById(row.example), amount(row.max_ns)) },
    { title: "The slowest 1%", cell: (row) => row.slowest, isText: true },
  ];
  const rows = groups.map((row) =>
    Object.assign(bodyRow(columns, row), { className: row.is_server ? "server" : "label" }),
  );
  fill(byId("servers"), rows.length > 0 && element("thead", {}, headRow(columns)), element("tbody", {}, ...rows));
  fill(byId("request-summary"), ...summary.map((line) => element("p", {}, line)));
  showExamples("request");
}

function showStalls() {
  /** @param {Resource} row */
  const longest = ({ waiter_tid, max_ns }) =>
    data.examples.find(
      (it) => it.kind === "stall" && it.tid === waiter_tid && it.duration_ns >= max_ns && it.duration_ns < 1.1 * max_ns,
    );
  /** @type {Column<Resource>[]} */
  const columns = [
    { title: "Resource", cell: (row) => row.name, isText: true },
    { title: "Stalled", cell: (row) => amount(row.stalled_ns) },
    { title: "Count", cell: (row) => row.count > 0 && grouped(row.count) },
    { title: "Max", cell: (row) => exampleLink(longest(row), amount(row.max_ns)) },
    { title: "Who waited, and for whom", cell: (row) => row.holders, isText: true },
  ];
  fill(
    byId("resources"),
    element("thead", {}, headRow(columns)),
    element("tbody", {}, ...data.resources.map((row) => bodyRow(columns, row))),
  );
}

function showHealth() {
  const { samples, lost, unnamed_samples, unmapped_samples, notes } = data.health;
  const faults = [
    lost && `${count(lost, "record")} lost`,
    unnamed_samples && `${grouped(unnamed_samples)} without a name`,
    unmapped_samples && `${grouped(unmapped_samples)} without a mapping`,
  ];
  const counts = `${[count(samples, "sample"), ...faults.filter(Boolean)].join(", ")}.`;
  fill(byId("health"), ...[counts, ...notes].map((note) => element("li", {}, note)));
}

/** Lists the sections that the page has, and marks the one that is being read. */
function showContents() {
  const sections = [...document.querySelectorAll("section")];
  const links = sections.map((section) => address.link({ at: section.id }, [section.dataset.entry]));
  const markCurrent = () => {
    const current =
      sections.findLast((section) => section.getBoundingClientRect().top < Math.min(scrollY, innerHeight / 4)) ??
      sections[0];
    links.forEach((link, index) => (link.ariaCurrent = String(sections[index] === current)));
  };
  // A link may open the page far below its notices, so the contents, which stay in view, repeat them.
  const { filter, incomplete } = data.subject;
  const flags = [incomplete && "Incomplete", filter && "Filtered"].map(
    (word) => word && Object.assign(address.link({ at: "top" }, [word]), { className: "flag" }),
  );
  fill(byId("contents"), ...flags, ...links);
  addEventListener("scroll", markCurrent, { passive: true });
  markCurrent();
}

/** @type {[id: string, hasAny: unknown, show: () => void][]} */
const SECTIONS = [
  ["findings", true, showFindings],
  ["requests", data.requests, showRequests],
  ["delays", examplesOf("delay").length, () => showExamples("delay")],
  ["over-time", data.heat.length, showHeat],
  ["culprits", data.blame.pictures.length, showBlame],
  ["stalls", data.resources.length, showStalls],
  ["threads", data.threads.rows.length, showThreads],
  ["stacks", data.flames.length, showFlames],
  ["recording", true, showHealth],
];

showSubject();
SECTIONS.forEach(([id, hasAny, show]) => (hasAny ? show() : byId(id).remove()));
showContents();
address.start();
