// Light or dark: the system's, until the switch is used.

function themeSwitch() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const button = h("button", { id: "theme", onclick: () => apply(root.dataset.theme !== "dark") });
  function apply(isDark) {
    root.dataset.theme = isDark ? "dark" : "light";
    button.textContent = isDark ? "Light theme" : "Dark theme";
    for (const element of document.querySelectorAll(".drawn")) element.dispatchEvent(new Event("redraw"));
  }
  system.addEventListener("change", () => apply(system.matches));
  apply(system.matches);
  return button;
}

/** A colour of style.css, for a canvas. */
function ink(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** The name of a site's colour. Small sites share one. */
function hue(colour) {
  return colour == null ? "rest" : `site-${colour}`;
}

function swatch(name) {
  return h("i.swatch", { style: `background: var(--${name})` });
}
