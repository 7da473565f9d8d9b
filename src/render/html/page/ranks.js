// The processes of a job, side by side. Each has the view of the same index.

const RANK_ROWS = 8;

/** Returns the card, and a function that marks the process whose view is open. */
function ranksCard({ processes }, views, open) {
  const parts = (process) => process.ledger?.parts ?? [];
  const total = (process) => sum(parts(process).map(([, , size]) => Math.max(size, 0)));
  const live = (process) => parts(process).find(([colour]) => colour === "live")?.[2] ?? 0;
  const most = largest(processes.map(total));
  const highest = largest(processes.flatMap((process) => process.spark));
  // On one scale, whatever the size of each device.
  const scaled = (process) => bar([...parts(process), ["card", "", most - total(process)]]);
  const failure = (index) => (views[index].is_failure ? "failure" : "");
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
      `tr.${failure(index)}`,
      pointing(index),
      h("td", h("button", process.name)),
      h("td.number", h("span.badge", views[index].trigger)),
      h("td.number", process.ledger ? bytes(live(process)) : ""),
      h("td.share", tipped(about(index)), scaled(process)),
      highest > 0 && h("td.number.wide", spark(process.spark, highest)),
      h("td.wide", process.verdict ?? h("span.note", "no finding")),
    );
  }

  function column(index) {
    const attributes = { ...pointing(index), ...tipped(about(index)), tabindex: -1, "aria-label": processes[index].name };
    return h(`button.column.${failure(index)}`, attributes, scaled(processes[index]));
  }

  const indexes = processes.map((_, index) => index);
  const byRank = [...indexes].sort((a, b) => (processes[a].rank ?? 2 ** 32) - (processes[b].rank ?? 2 ** 32));
  const [width, height] = indexes.length > 256 ? [7, 26] : indexes.length > 32 ? [15, 44] : [31, 64];
  const names = new Map(processes.flatMap(parts).map(([colour, name]) => [`${colour} ${name}`, [colour, name]]));
  const body = h("tbody");
  const head = [h("th", "process"), h("th"), h("th.number", "live"), h("th", "memory"), highest > 0 && h("th.wide", "over time")];
  const failed = indexes.filter(failure).length;
  const element = card(
    "ranks",
    `${number(indexes.length)} processes${failed ? `, of which ${number(failed)} failed` : ""}`,
    indexes.length > RANK_ROWS && [
      h(".columns", { style: `--width: ${width}px; --height: ${height}px` }, byRank.map(column)),
      note("A column for each process, by rank. Those that failed are underlined. Click one to open its report."),
    ],
    h("table", h("thead", h("tr", head, h("th.wide", "finding"))), body),
    someOf(indexes, RANK_ROWS, body, row),
    h("ul.legend", [...names.values()].map(([colour, name]) => h("li", swatch(colour), name))),
  );
  function mark(index) {
    for (const marked of element.querySelectorAll("[aria-current]")) marked.removeAttribute("aria-current");
    for (const chosen of element.querySelectorAll(`[data-view="${(current = index)}"]`)) chosen.ariaCurrent = "true";
  }
  return [element, mark];
}

function spark(values, highest) {
  const point = (value, at) => `${(100 * at) / (values.length - 1)}% ${100 - (100 * value) / highest}%`;
  return values.length > 1 && h(".spark", { style: `clip-path: polygon(0 100%, ${values.map(point)}, 100% 100%)` });
}
