// Where the memory is, as one bar.

/** Each part is a colour, a name and a size. */
function bar(parts) {
  const piece = ([colour, , size]) => size > 0 && h("i", { style: `flex-grow: ${size}; background: var(--${colour})` });
  return h(".bar", parts.map(piece));
}

function partsLegend(parts) {
  return h("ul.legend", parts.map(([colour, name, size]) => h("li", swatch(colour), h("b", bytes(size)), " ", name)));
}

function ledgerCard({ title, parts, lines }) {
  return card("ledger", title, bar(parts), partsLegend(parts), lines.length > 0 && note(lines.join(" ")));
}
