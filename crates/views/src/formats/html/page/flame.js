// Bytes by stack, with the outermost frame on top. A box that has one site under it has that site's colour.

const FLAME_ROW = 22;
const NARROWEST_BOX = 2;

/** Without the wrappers. The frame that made the allocation stays, whatever it is. */
function flameFrames(view, stack) {
  return mainFrames(stack).filter((id, depth) => (depth === 0 && !stack.op) || !view.frames[id].is_wrapper);
}

function flameTree(view, memory) {
  const node = (parent, name, colour, frame) => ({ parent, name, colour, frame, bytes: 0, count: 0, children: new Map() });
  const root = node(null, `all of ${memory.name}`, "mixed");
  // A step is a frame's number, or a name.
  function add(steps, colour, size, count) {
    let at = root;
    for (const step of [null, ...steps]) {
      if (step != null) {
        const frame = typeof step === "number" ? view.frames[step] : null;
        if (!at.children.has(step)) at.children.set(step, node(at, frame?.place ?? step, colour, frame));
        at = at.children.get(step);
      }
      if (at.colour !== colour) at.colour = "mixed";
      at.bytes += size;
      at.count += count;
    }
  }
  for (const site of memory.sites) {
    for (const [id, size, count] of site.stacks) {
      const stack = view.stacks[id];
      const frames = mainFrames(stack).length ? flameFrames(view, stack).reverse() : ["an unknown place"];
      add(stack.op ? [...frames, stack.op] : frames, hue(site.colour), size, count);
    }
    const [size, count] = [1, 2].map((field) => sum(site.stacks.map((share) => share[field])));
    if (site.bytes > size) add(["other stacks", site.name], hue(site.colour), site.bytes - size, Math.max(0, site.count - count));
  }
  return root;
}

function flameCard(view, memory, id, title) {
  const root = flameTree(view, memory);
  if (!root.bytes) return card(id, title, note("No live memory with a stack was seen here."));
  const holder = h(".flame");
  let focus = root;

  function box(node, depth, left, share) {
    const style = `top: ${depth * FLAME_ROW}px; left: ${100 * left}%; width: ${100 * share}%; background: var(--${node.colour})`;
    const about = () => [
      h("b", node.frame?.full_place ?? node.name),
      node.frame?.source && h("code", node.frame.source),
      h("p", `${bytes(node.bytes)} in ${counted(node.count, memory.is_estimate ? "block" : "chunk")}, ${percent(node.bytes, root.bytes)}`),
    ];
    const onclick = () => ((focus = node), hideTip(), draw());
    const label = share * holder.clientWidth > 30 && `${node.name} · ${bytes(node.bytes)}`;
    return h(`button.${node.colour}`, { style, onclick, tabindex: label ? 0 : -1, ...tipped(about) }, label);
  }

  function draw() {
    const [above, least] = [[], (focus.bytes * NARROWEST_BOX) / holder.clientWidth];
    for (let node = focus.parent; node; node = node.parent) above.unshift(node);
    const boxes = above.map((node, depth) => box(node, depth, 0, 1));
    const queue = [[focus, above.length, 0]];
    for (let [node, depth, offset] of queue) {
      boxes.push(box(node, depth, offset / focus.bytes, node.bytes / focus.bytes));
      for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
        if (child.bytes >= least) queue.push([child, depth + 1, offset]);
        offset += child.bytes;
      }
    }
    fill(holder, boxes).style.height = `${(queue.at(-1)[1] + 1) * FLAME_ROW}px`;
  }

  whenSized(holder, draw);
  const partial = memory.is_partial && " This report has only the largest sites and stacks.";
  const stacks = memory.sites.flatMap((site) => site.stacks).map(([id]) => view.stacks[id]);
  const isFolded = stacks.some((stack) => flameFrames(view, stack).length < mainFrames(stack).length);
  const folded = isFolded && " Libraries' wrappers are left out here. The sites have the whole stacks.";
  const caption = note("Callers are above. Click a box to zoom, and the top one to go back.", folded, partial);
  return card(id, title, h(".scroll", holder), caption);
}
