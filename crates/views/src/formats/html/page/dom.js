// Builds elements. A string is only ever text.

/** `h("td.number", {title}, "5")`. The attributes are optional; those named `on...` are listeners. */
function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value != null) element.setAttribute(key, value);
  }
  return fill(element, children);
}

/** Replaces the children. What is null, false or empty is left out. */
function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

function card(id, title, ...children) {
  return h("section.card", { id }, h("h2", title), children);
}

function note(...text) {
  return h("p.note", text);
}

/** A button for each item, above what `draw` makes of the chosen one. */
function tabs(items, draw) {
  const body = h(".stack");
  const buttons = items.map((item, index) => h("button", { onclick: () => choose(index) }, item.name));
  function choose(chosen) {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    fill(body, draw(items[chosen]));
  }
  choose(0);
  return [items.length > 1 && h("nav.tabs", buttons), body];
}

/** Shows the first few of many rows in `parent`, and returns a button for more. */
function someOf(items, step, parent, draw) {
  let shown = 0;
  const button = h("button.more", { onclick: () => more(10 * step) });
  function more(count) {
    parent.append(...items.slice(shown, (shown += count)).map(draw));
    button.textContent = `Show more (${number(items.length - shown)} left)`;
    button.hidden = shown >= items.length;
  }
  more(step);
  return button;
}

/** Calls `draw` once the element has a width, and again when that or the theme changes. */
function whenSized(element, draw) {
  let width = 0;
  const redraw = () => element.clientWidth > 0 && draw((width = element.clientWidth));
  element.classList.add("drawn");
  element.addEventListener("redraw", redraw);
  // Drawing changes the height, which an observer may not do.
  new ResizeObserver(() => element.clientWidth !== width && setTimeout(redraw)).observe(element);
}
