// Memory by role and by part of the model.

function sharesCard({ shares }) {
  if (!shares.length) return null;
  const isForeseen = shares.some((share) => share.to_come > 0);
  const caption = isForeseen && note("The striped parts are what the step that failed had yet to add.");
  return card("shares", "Live memory by role", sharesChart(shares, "live"), caption);
}

/** A bar with each role's parts side by side and what is to come at its end, over a table. */
function sharesChart(shares, column) {
  const isForeseen = shares.some((share) => share.to_come > 0);
  const roles = [...new Set(shares.map((share) => share.role))];
  const inOrder = roles.flatMap((role) => shares.filter((share) => share.role === role));
  const name = (share) => [share.role, share.part && [" in ", h("span.mono", share.part)]];
  function piece(share, size, kind) {
    const about = () => h("p", h("b", bytes(size)), kind ? " to come: " : " ", name(share));
    return size > 0 && h(`i.${kind}`, { style: `flex-grow: ${size}; background-color: var(--${share.colour})`, ...tipped(about) });
  }
  const amount = (size) => h("td.number", size > 0 ? bytes(size) : "-");
  const row = (share) =>
    h(
      "tr",
      amount(share.bytes),
      isForeseen && amount(share.to_come),
      h("td", swatch(share.colour), name(share), h(".narrow.note", share.tensor)),
      h("td.wide", share.tensor),
    );
  const body = h("tbody");
  const head = h("tr", h("th.number", column), isForeseen && h("th.number", "to come"), h("th", "role"), h("th.wide", "mostly"));
  return [
    h(".bar.shares", inOrder.map((it) => piece(it, it.bytes, "")), inOrder.map((it) => piece(it, it.to_come, "to-come"))),
    h("table.shares", h("thead", head), body),
    someOf(shares, 10, body, row),
  ];
}
