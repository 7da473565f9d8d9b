// The box beside the pointer.

const tip = h("", { id: "tip", role: "tooltip", hidden: "" });

function showTip({ clientX: x, clientY: y }, ...content) {
  fill(tip, content).hidden = false;
  const { clientWidth, clientHeight } = document.documentElement;
  const beside = (at, size, room) => Math.max(4, at + size + 20 < room ? at + 16 : at - size - 16);
  tip.style.translate = `${beside(x, tip.offsetWidth, clientWidth)}px ${beside(y, tip.offsetHeight, clientHeight)}px`;
}

function hideTip() {
  tip.hidden = true;
}

/** The listeners that give an element a tip. */
function tipped(content) {
  return { onpointermove: (event) => showTip(event, content()), onpointerleave: hideTip };
}

/** Names and values, less the rows that have no value. */
function facts(rows) {
  return h("dl", rows.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]));
}
