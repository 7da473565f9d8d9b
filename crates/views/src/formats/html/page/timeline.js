// Memory over time, stacked by site or by role.

const CHART_FONT = "12px Inter, system-ui, sans-serif";
const BYTE_STEPS = Array.from({ length: 64 }, (_, power) => 2 ** power);
const TIME_STEPS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30]
  .concat([1, 2, 5, 10, 20, 30].map((minutes) => minutes * 60))
  .concat([1, 2, 4, 6, 12, 24, 48, 120, 240, 720, 2400].map((hours) => hours * 3600));
const BESIDE = ["cached", "others", "unknown"];

const TIMELINE = "Memory over time";

function timelineCard({ timeline: chart, is_estimate, ledger }) {
  if (!chart) return card("timeline", TIMELINE, note("This report has no readings of this memory over time."));
  const sites = chart.bands.map((band) => ({ ...band, colour: hue(band.colour) }));
  const ways = [{ name: "By site", bands: sites, rest: is_estimate ? "everything else" : "other sites" }];
  if (chart.roles.length) ways.push({ name: "By role", bands: chart.roles, rest: "everything else" });
  // Without this, an OOM far below the limit is a riddle.
  const beside = is_estimate ? [] : (ledger?.parts ?? []).filter(([colour, , size]) => BESIDE.includes(colour) && size > 0);
  const unseen = beside.map(([, name, size]) => `${bytes(size)} ${name}`).join(", ");
  const caption = is_estimate
    ? "This is the process's resident memory. The sites are estimates."
    : unseen && `This is memory in use. At the end the device also had ${unseen}.`;
  return card("timeline", TIMELINE, tabs(ways, (way) => stackedChart(chart, way)), caption && note(caption));
}

/** The chart and its legend. `way.rest` names what its bands leave of the total. */
function stackedChart(chart, way) {
  const column = (values) => chart.seconds.map((_, at) => values[at] ?? 0);
  const [total, peak] = [column(chart.total), column(chart.peak)];
  const bands = way.bands.map((band) => ({ ...band, bytes: column(band.bytes) }));
  const bySize = [...bands];
  // The steadiest lie lowest, so that what grows does not tilt them.
  const steadiness = (band) => sum(band.bytes) / largest(band.bytes);
  bands.sort((a, b) => steadiness(b) - steadiness(a));
  const rest = total.map((all, at) => Math.max(0, all - sum(bands.map((band) => band.bytes[at]))));
  if (largest(rest) > 0) bands.push({ name: way.rest, colour: "rest", bytes: rest });
  let below = column([]);
  const tops = bands.map((band) => (below = below.map((under, at) => under + band.bytes[at])));

  // A limit that is far off would flatten the chart.
  const most = Math.max(largest(peak), largest(below), 1);
  const hasFailed = chart.marks.some((mark) => mark.name.startsWith("OOM"));
  const limits = chart.limits.filter(([size], index) => size <= 4 * most || (hasFailed && index === 0));
  const ceiling = 1.12 * Math.max(most, largest(limits.map(([size]) => size)));

  function point(plot) {
    const { idx: at, left, top } = plot.cursor;
    if (at == null || left < 0) return hideTip();
    const box = plot.over.getBoundingClientRect();
    showTip(
      { clientX: box.left + left, clientY: box.top + top },
      h("b", `${bytes(total[at])} at ${seconds(chart.seconds[at])}`),
      peak[at] > total[at] && note(`Peak since the reading before: ${bytes(peak[at])}`),
      partsLegend(bands.map((band) => [band.colour, band.name, band.bytes[at]]).filter((part) => part[2] > 0).reverse()),
    );
  }

  const holder = h(".chart", { role: "img", "aria-label": TIMELINE });
  let plot;
  whenSized(holder, (width) => {
    const axis = { stroke: ink("dim"), font: CHART_FONT, ticks: { show: false }, grid: { stroke: ink("line"), width: 1 } };
    const area = ({ colour }) => ({ fill: ink(colour), stroke: ink(colour), width: 0, points: { show: false } });
    const options = {
      width,
      height: 250,
      padding: [8, 16, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false } },
      scales: { x: { time: false }, y: { range: [0, ceiling] } },
      axes: [
        { ...axis, size: 28, space: 70, incrs: TIME_STEPS, values: timeTicks, grid: { show: false } },
        { ...axis, size: 64, incrs: BYTE_STEPS, values: (_, ticks) => ticks.map((at) => bytes(at).replace(/\.?0+(?=.iB)/, "")) },
      ],
      // Each band is filled down to 0, so the highest goes first.
      series: [{}, area({ colour: "peak" }), ...bands.map(area).reverse()],
      hooks: { draw: [(plot) => annotate(plot, limits, chart.marks)], setCursor: [point] },
    };
    plot?.destroy();
    plot = new uPlot(options, [chart.seconds, peak, ...[...tops].reverse()], holder);
  });
  const offScale = (limit) => (limits.includes(limit) ? "" : " (above the chart)");
  const last = chart.marks.at(-1);
  const legend = h(
    "ul.legend",
    [...new Set([...bySize, ...bands])].map((band) => h("li", swatch(band.colour), band.name)),
    h("li", swatch("peak"), "peak between readings"),
    chart.limits.map((limit) => h("li", h("i.limit"), `${bytes(limit[0])}, ${limit[1]}${offScale(limit)}`)),
    last && h("li", h(`i.upright.${last.is_failure ? "failure" : ""}`), `${last.name}, at ${seconds(last.seconds)}`),
  );
  return [holder, legend];
}

function timeTicks(plot, ticks, axis, space, step) {
  const [size, unit] = step >= 3600 ? [3600, "h"] : step >= 60 ? [60, "min"] : [1, "s"];
  return ticks.map((at) => `${+(at / size).toFixed(3)} ${unit}`);
}

/** Draws the limits across the chart, and the reports up it. A label that would cover another is left out. */
function annotate(plot, limits, marks) {
  const { ctx, bbox } = plot;
  const [left, top, width, height] = [bbox.left, bbox.top, bbox.width, bbox.height].map((it) => it / uPlot.pxRatio);
  const labels = [];
  function rule(colour, lineWidth, dashes, path, text, [x, y]) {
    Object.assign(ctx, { strokeStyle: ink(colour), lineWidth }).setLineDash(dashes);
    ctx.stroke(new Path2D(path));
    const size = ctx.measureText(text).width;
    const from = x - size - 6 > left ? x - size - 6 : x + 6;
    const covers = (other) => Math.abs(other.y - y) < 14 && from < other.from + other.size + 6 && other.from < from + size + 6;
    if (!labels.some(covers)) labels.push({ colour, text, from, size, y });
  }
  ctx.save();
  ctx.scale(uPlot.pxRatio, uPlot.pxRatio);
  Object.assign(ctx, { font: CHART_FONT, textAlign: "left", textBaseline: "middle" });
  const end = plot.data[0].at(-1);
  for (const mark of [...marks].reverse()) {
    const at = Math.min(mark.seconds, end);
    if (at < plot.scales.x.min || at > plot.scales.x.max) continue;
    const x = Math.round(left + plot.valToPos(at, "x"));
    if (mark.is_failure) rule("danger", 2, [], `M${x} ${top}v${height}`, mark.name, [x, top + 6]);
    else rule("warning", 1, [2, 3], `M${x + 0.5} ${top}v${height}`, mark.name, [x, top + 6]);
  }
  for (const [size, name] of limits) {
    const y = Math.round(top + plot.valToPos(size, "y"));
    rule("danger", 1, [6, 4], `M${left} ${y + 0.5}h${width}`, `${bytes(size)}, ${name}`, [left, y + 11]);
  }
  for (const { colour, text, from, size, y } of labels) {
    Object.assign(ctx, { fillStyle: ink("card") }).fillRect(from - 2, y - 7, size + 4, 14);
    Object.assign(ctx, { fillStyle: ink(colour) }).fillText(text, from, y);
  }
  ctx.restore();
}
