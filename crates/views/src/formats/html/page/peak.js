// What was in memory at a device's peak.

function peakCards(view, memory) {
  const { title, moment, source, shares, sites } = memory.peak;
  const overview = [h("p", moment, " ", source && h("code", source)), shares.length > 0 && sharesChart(shares, "at peak")];
  return [
    card("peak", title, overview, sitesTable(view, { sites }, "at peak")),
    flameCard(view, { name: `${memory.name} at the peak`, sites }, "peak-flame", "Bytes at the peak by stack"),
  ];
}
