// Lists the requests and the delays that have waterfalls, and makes the links that lead to them.

/** @param {Example} example */
const panelOf = (example) => (example.kind === "request" ? "request" : "delay");

/** @param {string | null} id */
const exampleById = (id) => data.examples.find((example) => example.id === id);

/**
 * Returns a panel's examples, with the longest first.
 * @param {string} panel
 */
const examplesOf = (panel) => data.examples.filter((example) => panelOf(example) === panel);

/**
 * Returns the examples that a panel lists. Each stands for those that are like it.
 * @param {string} panel
 */
const listedOf = (panel) => examplesOf(panel).filter(({ id, like }) => id === like);

/**
 * Returns the number of the entry that stands for an example in its list.
 * @param {Example} example
 */
const numberOf = (example) => listedOf(panelOf(example)).findIndex(({ id }) => id === example.like) + 1;

/** @param {Example} example */
const showingExample = (example) => ({
  at: panelOf(example),
  [panelOf(example)]: example.id,
  [`${panelOf(example)}-zoom`]: null,
});

/**
 * Returns a link to the example's waterfall, or plain text if there is no example.
 * @type {(example: Example | undefined, text: string) => Child}
 */
const exampleLink = (example, text) => (example && text ? address.link(showingExample(example), [text]) : text);

/** @type {(example: Example, longestNs: number) => HTMLElement} */
function listEntry(example, longestNs) {
  const names = example.kind === "request" ? [example.title, example.thread] : [example.thread, example.title];
  const [main, lesser] = names.filter(Boolean);
  const alike = data.examples.filter(({ like }) => like === example.id).length;
  const parts = example.steps.filter(({ depth }) => depth === 1);
  const cells = [
    element("span", { className: "quiet" }, String(numberOf(example))),
    element("span", { className: "figure" }, duration(example.duration_ns)),
    bar(parts.map(({ ns, tone }) => [ns / longestNs, tone])),
    element("span", { className: "name" }, `${main} `, element("span", { className: "quiet" }, lesser)),
    alike > 1 && element("span", { className: "quiet" }, `+${alike - 1} like it`),
  ];
  return Object.assign(address.link(showingExample(example), cells, true), { title: example.steps[0].words });
}

/**
 * Returns the lines above a waterfall, which lead to its findings and to the examples that are like it.
 * @param {Example} example
 */
function aboutExample(example) {
  const findings = data.findings.map(({ example: id, sentence }, index) => {
    const back = address.link({ at: `finding-${index + 1}` }, [`Finding ${index + 1}`]);
    return id === example.id && element("p", {}, back, `: ${sentence}`);
  });
  const alike = data.examples.filter((other) => other.like === example.like && other !== example);
  const links = alike.map((other) => {
    const whose = other.tid === example.tid ? "" : ` of ${other.thread}`;
    return exampleLink(other, `${duration(other.duration_ns)}${whose} at ${duration(other.at_ns)}`);
  });
  return [
    ...findings,
    alike.length > 0 && element("p", { className: "leads-to quiet" }, element("span", {}, "Like this one:"), ...links),
  ];
}

/**
 * Fills the list of a panel's examples, and keeps the chosen one in the panel.
 * @param {"request" | "delay"} panel
 */
function showExamples(panel) {
  const listed = listedOf(panel);
  byId(panel).hidden = !listed.length;
  if (!listed.length) return;
  const longestNs = Math.max(...listed.map((example) => example.duration_ns), 1);
  const entries = listed.map((example) => listEntry(example, longestNs));
  fill(byId(`${panel}-list`), ...entries);

  const show = waterfall(panel);
  const usual = data.findings.map((finding) => exampleById(finding.example)).find((it) => it && panelOf(it) === panel);
  address.watch([panel], () => {
    const chosen = examplesOf(panel).find(({ id }) => id === address.get(panel)) ?? usual ?? listed[0];
    entries.forEach((entry, index) => (entry.ariaCurrent = String(listed[index].id === chosen.like)));
    show(chosen, aboutExample(chosen));
  });
}
