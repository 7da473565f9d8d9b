// The processes of a job, side by side. Each has the view of the same index.

const RANK_ROWS = 8;

/** Returns the card, and a function that marks the process whose view is open. */
function ranksCard({ processes, groups, gpus }, views, open) {
  const parts = (process) => process.ledger?.parts ?? [];
  const total = (process) => sum(parts(process).map(([, , size]) => Math.max(size, 0)));
  const most = largest(processes.map(total));
  const highest = largest(processes.flatMap((process) => process.spark));
  // On one scale, whatever the size of each device.
  const scaled = (process) => bar([...parts(process), ["card", "", most - total(process)]]);
  const fate = (index) => views[index].fate;
  let current = null;
  const pointing = (index) => ({
    "data-view": index,
    "aria-current": index === current ? "true" : null,
    onclick: () => open(index),
  });
  const about = (index) => () => [
    h("b", views[index].headline),
    processes[index].verdict && h("p", processes[index].verdict),
    note(processes[index].ledger?.title),
    partsLegend(parts(processes[index])),
  ];

  function row(index) {
    const process = processes[index];
    return h(
      `tr.${fate(index)}`,
      pointing(index),
      h("td", h("button", process.name)),
      h("td.number", h("span.badge", views[index].trigger)),
      h("td.number", process.ledger ? bytes(process.ledger.in_use) : ""),
      h("td.share", tipped(about(index)), scaled(process)),
      highest > 0 && h("td.number.wide", spark(process.spark, highest)),
      h("td.wide", process.verdict ?? h("span.note", "no finding")),
    );
  }

  function column(index) {
    const attributes = { ...pointing(index), ...tipped(about(index)), tabindex: -1, "aria-label": processes[index].name };
    return h(`button.column.${fate(index)}`, attributes, scaled(processes[index]));
  }

  const indexes = processes.map((_, index) => index);
  const gravestFirst = ["failure", "warning", "healthy"].flatMap((it) => indexes.filter((index) => fate(index) === it));
  const byRank = [...indexes].sort((a, b) => (processes[a].rank ?? 2 ** 32) - (processes[b].rank ?? 2 ** 32));
  const [width, height] = indexes.length > 256 ? [7, 26] : indexes.length > 32 ? [15, 44] : [31, 64];
  const names = new Map(processes.flatMap(parts).map(([colour, name]) => [`${colour} ${name}`, [colour, name]]));
  const [stories, body] = [h("ul.stories"), h("tbody")];
  const story = ({ names, story, view }) => h("li", h("button", { onclick: () => open(view) }, names), ": ", story);
  const head = [h("th", "process"), h("th"), h("th.number", "in use"), h("th", "memory"), highest > 0 && h("th.wide", "over time")];
  const failed = indexes.filter((index) => fate(index) === "failure").length;
  const element = card(
    "ranks",
    `${number(indexes.length)} processes${failed ? `, of which ${number(failed)} failed` : ""}`,
    indexes.length > RANK_ROWS && [
      stories,
      someOf(groups, RANK_ROWS, stories, story),
      h(".columns", { style: `--width: ${width}px; --height: ${height}px` }, byRank.map(column)),
      note("A column for each process, by rank. Those that failed are red. Click one to open its report."),
    ],
    h("table", h("thead", h("tr", head, h("th.wide", "finding"))), body),
    someOf(gravestFirst, RANK_ROWS, body, row),
    h("ul.legend", [...names.values()].map(([colour, name]) => h("li", swatch(colour), name))),
    gpus.length > 0 && gpuList(gpus),
  );
  function mark(index) {
    for (const marked of element.querySelectorAll("[aria-current]")) marked.removeAttribute("aria-current");
    for (const chosen of element.querySelectorAll(`[data-view="${(current = index)}"]`)) chosen.ariaCurrent = "true";
  }
  return [element, mark];
}

/** Those that are shared come first, and are unfolded. */
function gpuList(gpus) {
  const isShared = (gpu) => gpu.tenants.length > 1;
  const shared = gpus.filter(isShared);
  function one({ name, total, tenants }) {
    const colour = (rank) => hue(rank == null ? null : rank % 9);
    const parts = tenants.map(([rank, size, who]) => [colour(rank), who, size ?? 0]);
    const line = ([rank, size, who]) => h("li", swatch(colour(rank)), h("b", size == null ? "not observed" : bytes(size)), " ", who);
    const [rest, lines] = [(total ?? 0) - sum(parts.map(([, , size]) => size)), h("ul.legend.lines")];
    return h(
      ".chosen",
      h("p", name, total != null && `, ${bytes(total)}`),
      bar([...parts, ["free", "", rest]]),
      lines,
      someOf(tenants, RANK_ROWS, lines, line),
    );
  }
  const list = h("");
  const title = `${counted(gpus.length, "GPU")}${shared.length ? `, ${number(shared.length)} shared` : ""}`;
  return h(
    "details",
    { id: "gpus", open: shared.length ? "" : null },
    h("summary", `${title}. Each process is as of its own report.`),
    list,
    someOf([...shared, ...gpus.filter((gpu) => !isShared(gpu))], clamp(shared.length || 4, 1, 4), list, one),
  );
}

/** What the job's other processes found that concerns them all. */
function sharedFindings({ shared, processes }, views, current) {
  const others = shared.filter(([view]) => view !== current).slice(0, 3);
  return others.map(([view, finding]) => folded(views[view].findings[finding], `In ${processes[view].name}, `));
}

function spark(values, highest) {
  const point = (value, at) => `${(100 * at) / (values.length - 1)}% ${100 - (100 * value) / highest}%`;
  return values.length > 1 && h(".spark", { style: `clip-path: polygon(0 100%, ${values.map(point)}, 100% 100%)` });
}
