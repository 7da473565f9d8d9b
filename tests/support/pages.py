"""Reads and uses a page that is open in a browser."""

FRAMES = "new Promise(done => requestAnimationFrame(() => setTimeout(() => requestAnimationFrame(done), 20)))"
# The share of a canvas that each colour has, within a box that is given in fractions of its size.
COLOURS = """(canvas, [left, top, right, bottom]) => {
    const [x, y] = [left * canvas.width, top * canvas.height];
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy.drawImage(canvas, 0, 0);
    const {data} = copy.getImageData(x, y, right * canvas.width - x, bottom * canvas.height - y);
    const shares = {};
    for (let at = 0; at < data.length; at += 4) {
        const colour = `rgb(${data[at]}, ${data[at + 1]}, ${data[at + 2]})`;
        if (data[at + 3] === 255) shares[colour] = (shares[colour] ?? 0) + 4 / data.length;
    }
    return shares;
}"""


def text(page, selector):
    return " ".join(" ".join(page.locator(selector).all_inner_texts()).split())


def pointed(page, selector, x, y):
    """The tip at a place, given in fractions of an element."""
    element = page.locator(selector).first
    element.scroll_into_view_if_needed()
    # Scrolling hides the tip.
    page.evaluate(FRAMES)
    box = element.bounding_box()
    element.hover(position={"x": x * box["width"], "y": y * box["height"]})
    page.wait_for_selector("#tip")
    return text(page, "#tip")


def style(element, name):
    return element.evaluate("(element, name) => getComputedStyle(element)[name]", name)


def colours(page, card, box=(0, 0, 1, 1)):
    return page.locator(f"{card} canvas").first.evaluate(COLOURS, list(box))


def colour_of(page, site):
    return style(page.locator("#sites summary", has_text=site).locator(".swatch").first, "backgroundColor")


def use_everything(page):
    """Opens each tab, points at each chart and unfolds the first stacks. Returns all the text that was seen."""
    seen = []
    tabs = page.locator("main > .stack > .tabs button")
    for index in range(max(1, tabs.count())):
        if index:
            tabs.nth(index).click()
        page.evaluate(FRAMES)
        for selector in [".u-over", ".map", ".flame button:last-child"]:
            if page.locator(selector).count():
                seen.append(pointed(page, selector, 0.1, 0.1))
                page.locator(selector).first.dispatch_event("keydown", {"key": "ArrowRight"})
        page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
        page.evaluate(FRAMES)
        seen.append(page.locator("main").text_content())
    return " ".join(seen)
