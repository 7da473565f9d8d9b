// Puts the page together.

const page = JSON.parse(document.getElementById("data").textContent);
const [above, below] = [h(".stack"), h(".stack")];
const [ranks, markRank] = page.ranks ? ranksCard(page.ranks, page.views, openView) : [];
const picker = h(
  "select",
  { "aria-label": "Report", onchange: () => openView(picker.selectedIndex) },
  page.views.map((view) => h("option", view.name)),
);
const FOR_THE_REST = "For the charts and stacks of one, give its file to whyoom report --format html.";

function memoryCards(view, memory) {
  const peak = memory.peak && peakCards(view, memory);
  return [
    timelineCard(memory),
    memory.peak?.is_first && peak,
    sharesCard(memory),
    memory.ledger && ledgerCard(memory.ledger),
    !memory.is_estimate && chunksCard(view, memory),
    flameCard(view, memory, "flame", memory.is_estimate ? "Live bytes by stack, estimated" : "Live bytes by stack"),
    sitesCard(view, memory),
    !memory.peak?.is_first && peak,
  ];
}

function charts(view, index) {
  if (view.memories.length) return tabs(view.memories, (memory) => memoryCards(view, memory));
  if (!view.is_brief) return note("This process had no memory that whyoom could see.");
  const { ledger } = page.ranks.processes[index];
  return [ledger && ledgerCard(ledger), h("p.card", "To keep the page small, this process is only summarised. ", FOR_THE_REST)];
}

function openView(index) {
  const view = page.views[(picker.selectedIndex = index)];
  const leftOut = page.reports - page.views.filter((it) => !it.is_brief).length;
  const omitted = `${number(leftOut)} of ${number(page.reports)} reports are not here in full. ${FOR_THE_REST}`;
  hideTip();
  markRank?.(index);
  document.title = `whyoom: ${view.headline}`;
  fill(above, headline(view), findings(view), page.ranks && sharedFindings(page.ranks, page.views, index));
  fill(below, charts(view, index), h("footer", h("code", view.command), note(view.about), leftOut > 0 && note(omitted)));
}

document.body.append(
  h("header", h("b.brand", "whyoom"), page.views.length > 1 && picker, themeSwitch()),
  h("main.stack", above, ranks, below),
  tip,
);
addEventListener("scroll", hideTip, true);
if (page.views.length) openView(0);
else fill(above, h("h1", "There are no reports."), note("A healthy run leaves none, unless it has WHYOOM_AT_EXIT=on."));
if (page.answer) {
  const [verdict, ...rest] = page.answer.join("\n").replace("whyoom: ", "").split("\n\n");
  document.title = `whyoom fit: ${verdict}`;
  fill(above, h("section.headline", h("h1", h("span.badge", "fit"), " ", verdict)), h("pre.card.answer", rest.join("\n\n")));
}
