"""Canvas helpers for the tests of the live page and the report."""

MARKUP = "<img src=x onerror=alert(1)><!--<script>"

_COUNT_COLOURS = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return new Set(new Uint32Array(data.buffer)).size;
}"""


async def count_colours(page, selector):
    """A blank canvas has 1."""
    return await page.locator(selector).evaluate(_COUNT_COLOURS)


_RECORD_DRAWING = """
window.drawn = { texts: {}, areas: [] };
const canvas = CanvasRenderingContext2D.prototype;
const { beginPath, lineTo, fill, fillText } = canvas;
let corners = [];
Object.assign(canvas, {
    beginPath() { corners = []; beginPath.call(this); },
    lineTo(x, y) { corners.push([x, y]); lineTo.call(this, x, y); },
    fill() { if (corners.length && this.canvas.closest("#scene")) drawn.areas.push(corners); fill.call(this); },
    fillText(text, x, y) {
        if (this.canvas.closest("#scene")) drawn.texts[text] = [x, y];
        fillText.call(this, text, x, y);
    },
});"""


async def record_map_drawing(page):
    """Record the positions of the map's texts and filled shapes in `window.drawn`."""
    await page.add_init_script(_RECORD_DRAWING)
