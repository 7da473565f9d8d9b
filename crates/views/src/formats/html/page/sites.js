// The sites, largest first.

function sitesCard(view, { sites, is_estimate }) {
  if (!sites.length) return null;
  const hasTrends = sites.some((site) => site.trend);
  function row(site) {
    const stacks = h("");
    const one = ([id, size, count]) =>
      h(".chosen", h("b", `stack ${id}: ${bytes(size)} in ${counted(count, is_estimate ? "block" : "chunk")}`), wholeStack(view, id));
    const ontoggle = () => stacks.hasChildNodes() || stacks.after(someOf(site.stacks, 3, stacks, one));
    const summary = h("summary", swatch(hue(site.colour)), site.name, site.source && h("code", site.source));
    return h(
      "tr",
      h("td.number", bytes(site.bytes), h(".narrow.trend", site.trend)),
      h("td.number.wide", number(site.count)),
      hasTrends && h("td.number.wide.trend", site.trend),
      h("td", h("details", { ontoggle }, summary, stacks)),
    );
  }
  const body = h("tbody");
  const head = [h("th.number", is_estimate ? "estimate" : "live"), h("th.number.wide", "count"), hasTrends && h("th.number.wide", "trend")];
  return card("sites", "Sites", h("table", h("thead", h("tr", head, h("th", "site"))), body), someOf(sites, 10, body, row));
}
