// What happened and why.

function headline(view) {
  return h(
    `section.headline.${view.is_failure ? "failure" : ""}`,
    h("h1", h("span.badge", view.trigger), " ", view.headline),
    view.source && h("code", view.source),
    view.message && note("The error says: ", view.message),
    view.failed_stack != null &&
      h("details", h("summary", "The failed request's stack"), wholeStack(view, view.failed_stack)),
  );
}

function findings(view) {
  const split = (parts) => parts.length > 0 && [bar(parts), partsLegend(parts)];
  const one = (finding, index) =>
    h(
      `article.card.finding.${index ? "" : "first"}`,
      h("h2", index ? "Also: " : "Cause: ", h("b", finding.label)),
      h("p", finding.evidence),
      split(finding.split.map(([name, size], part) => [hue(part), name, size])),
      facts([
        ["made at", finding.place && [finding.place, finding.source && h("code", finding.source)]],
        ["held by", finding.holder && h("b.mono", finding.holder)],
        ["fix", finding.fix],
      ]),
    );
  const notes = view.notes.map((text) => note("Note: ", text));
  return view.findings.length + notes.length > 0 && h("section.stack", { id: "findings" }, view.findings.map(one), notes);
}
