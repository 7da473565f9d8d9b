// The chunk map: a pool by address, wrapped over rows like text.

const ROW = 20;
const ROW_GAP = 3;

function chunksCard(view, memory) {
  const none = memory.is_partial ? "A report on host RAM has sites and stacks, but no chunks." : "There are no chunks here.";
  const colours = new Map(memory.sites.flatMap((site) => site.stacks.map(([stack]) => [stack, hue(site.colour)])));
  const colourOf = (stack) => (stack == null ? "free" : (colours.get(stack) ?? "rest"));
  return card("chunks", "Chunk map", memory.maps.length ? tabs(memory.maps, (map) => chunkMap(view, map, colourOf)) : note(none));
}

function chunkFacts(cells, chunk, colourOf) {
  const [size, stack, tensor, isSaved, requested] = cells.map.kinds[cells.map.kind[chunk]];
  return [
    h("b", swatch(colourOf(stack)), `${bytes(size)} ${stack == null ? "free" : "in use"}`),
    facts([
      ["shape", stack != null && (tensor ?? "not observed") + (isSaved ? ", saved for backward" : "")],
      ["requested", requested != null && requested !== size && bytes(requested)],
      ["age", stack != null && seconds(cells.map.age[chunk] / 1000)],
      ["address", cells.address(chunk)],
    ]),
  ];
}

function chunkMap(view, map, colourOf) {
  const cells = new Cells(map);
  const rows = clamp(Math.ceil(Math.sqrt(cells.count) / 1.5), 1, cells.count > 5000 ? 16 : 10);
  const [canvas, overlay] = [h("canvas"), h("canvas")];
  const [scale, details] = [h("span.note"), h(".chosen", { "aria-live": "polite" })];
  let [width, chosen, dragged] = [0, null, null];

  function clear(target) {
    const height = rows * ROW;
    [target.width, target.height] = [width, height].map((size) => Math.round(size * devicePixelRatio));
    target.style.height = `${height}px`;
    const context = target.getContext("2d");
    context.scale(target.width / width, target.height / height);
    return context;
  }

  /** Calls `paint` with a rectangle for each row that the cells lie in. */
  function overRows(begin, end, paint) {
    for (let row = Math.floor(begin / width); row * width < end; row++) {
      const x = Math.max(begin - row * width, 0);
      paint(x, row * ROW + 1, Math.min(end - row * width, width) - x, ROW - ROW_GAP);
    }
  }

  function draw() {
    cells.layOut(width * rows);
    paintCells(clear(canvas), cells, colourOf, overRows);
    const shown = cells.to - cells.from;
    const part = shown < cells.total ? `${bytes(shown)} of ${bytes(cells.total)} is shown. ` : "";
    scale.textContent = `${part}A row is ${bytes(Math.ceil(shown / rows))}.`;
    outline();
  }

  function outline(...spans) {
    const context = Object.assign(clear(overlay), { strokeStyle: ink("text"), lineWidth: 2 });
    if (chosen != null) spans.push(span(chosen));
    for (const [begin, end] of spans) if (end > begin) overRows(begin, end, (...box) => context.strokeRect(...box));
  }

  const span = (chunk) => [cells.cellOf(cells.starts[chunk]), cells.cellOf(cells.starts[chunk + 1])];
  const middleOf = (chunk) => (cells.starts[chunk] + cells.starts[chunk + 1]) / 2;

  function cellAt(event) {
    const box = overlay.getBoundingClientRect();
    const row = clamp(Math.floor((event.clientY - box.top) / ROW), 0, rows - 1);
    return row * width + clamp(Math.floor(event.clientX - box.left), 0, width - 1);
  }

  function choose(chunk) {
    const stack = cells.stack((chosen = chunk));
    fill(details, chunkFacts(cells, chunk, colourOf), stack != null && wholeStack(view, stack));
    if (middleOf(chunk) < cells.from || middleOf(chunk) > cells.to) cells.show(middleOf(chunk), cells.to - cells.from);
    draw();
  }

  function zoom(factor) {
    cells.show(chosen == null ? (cells.from + cells.to) / 2 : middleOf(chosen), (cells.to - cells.from) / factor);
    draw();
  }

  const ordered = (event) => [dragged, cellAt(event)].sort((a, b) => a - b);
  const listeners = {
    onpointerdown(event) {
      if (event.button !== 0 || !width) return;
      dragged = cellAt(event);
      event.currentTarget.setPointerCapture(event.pointerId);
    },
    onpointermove(event) {
      if (!width) return;
      if (dragged != null) return hideTip(), outline(ordered(event));
      const chunk = cells.chunkIn(cellAt(event));
      const stack = cells.stack(chunk);
      showTip(event, chunkFacts(cells, chunk, colourOf), stack != null && shortStack(view, stack));
      outline(span(chunk));
    },
    onpointerup(event) {
      if (dragged == null) return;
      const [begin, end] = ordered(event);
      dragged = null;
      if (end - begin < 4) return choose(cells.chunkIn(begin));
      cells.show(cells.offsetOf((begin + end) / 2), cells.offsetOf(end) - cells.offsetOf(begin));
      draw();
    },
    onpointercancel: () => (dragged = null),
    onpointerleave: () => (hideTip(), width && outline()),
    onkeydown(event) {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step) return;
      event.preventDefault();
      choose(chosen == null ? cells.chunkIn(0) : clamp(chosen + step, 0, cells.count - 1));
    },
  };
  const label = `${map.name}. The left and right arrows step through its chunks.`;
  const holder = h(".map", { tabindex: 0, role: "application", "aria-label": label, ...listeners }, canvas, overlay);
  whenSized(holder, (measured) => ((width = measured), draw()));
  const zooms = [["Zoom in", 4], ["Zoom out", 1 / 4], ["All", 0]];
  return [
    h("p", h("b", map.name), `: ${counted(cells.count, "chunk")}. ${map.about}`),
    holder,
    h(
      ".tools",
      h("span.note", swatch("free"), "free. Point at a chunk, click to keep it, drag to zoom. ", scale),
      h("span", zooms.map(([name, factor]) => h("button", { onclick: () => zoom(factor) }, name))),
    ),
    details,
  ];
}

/** A cell that is partly free is paler. Chunks and regions that are wide enough are set apart. */
function paintCells(context, cells, colourOf, overRows) {
  const inks = {};
  function paint(colour, begin, end, opacity = 1) {
    context.fillStyle = inks[colour] ??= ink(colour);
    context.globalAlpha = opacity;
    overRows(begin, end, (...box) => context.fillRect(...box));
  }
  paint("free", 0, cells.length);
  const colour = (cell) => cells.owner[cell] >= 0 && colourOf(cells.stack(cells.owner[cell]));
  const opacity = (cell) => Math.min(1, 0.4 + Math.round(cells.used[cell] * 4) * 0.15);
  for (let begin = 0, end = 1; begin < cells.length; end++) {
    if (end < cells.length && colour(end) === colour(begin) && opacity(end) === opacity(begin)) continue;
    if (colour(begin)) paint(colour(begin), begin, end, opacity(begin));
    begin = end;
  }
  function divide(offsets, least, colour, size) {
    for (let at = Math.max(1, lastAtMost(offsets, cells.from)); at < offsets.length && offsets[at] < cells.to; at++) {
      const cell = cells.cellOf(offsets[at]);
      if (cell - cells.cellOf(offsets[at - 1]) >= least) paint(colour, Math.round(cell) - size, Math.round(cell));
    }
  }
  divide(cells.starts, 4, "card", 1);
  divide(cells.runStarts.map((chunk) => cells.starts[chunk]), 12, "card", 4);
}
