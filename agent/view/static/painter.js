// A canvas at the screen's resolution, in the theme's colours.

const FONT = "11px system-ui, sans-serif";
const themes = new Map();

function getThemeColours(element) {
  const theme = `${document.documentElement.dataset.theme} ${matchMedia("(prefers-color-scheme: dark)").matches}`;
  const resolveColour = (name) => {
    element.style.color = `var(--${name})`; // light-dark() is resolved only in a colour property
    return [`${name}Colour`, getComputedStyle(element).color];
  };
  if (!themes.has(theme)) themes.set(theme, Object.fromEntries(["card", "text", "dim", "line", "accent"].map(resolveColour)));
  return themes.get(theme);
}

export class Painter {
  constructor(canvas, height) {
    const ratio = devicePixelRatio;
    canvas.style.height = `${height}px`;
    this.width = canvas.clientWidth;
    this.height = height;
    const size = [this.width, height].map((length) => Math.round(length * ratio));
    if (`${size}` !== `${[canvas.width, canvas.height]}`) [canvas.width, canvas.height] = size;
    this.context = canvas.getContext("2d");
    this.context.reset();
    this.context.scale(ratio, ratio);
    this.context.textBaseline = "middle";
    this.context.lineJoin = "round";
    Object.assign(this, getThemeColours(canvas));
  }

  fillRect(x, y, width, height, colour, alpha = 1) {
    Object.assign(this.context, { fillStyle: colour, globalAlpha: alpha }).fillRect(x, y, width, height);
  }

  fillCircle(x, y, radius, colour, alpha = 1) {
    const context = Object.assign(this.context, { fillStyle: colour, globalAlpha: alpha });
    context.beginPath();
    context.arc(x, y, radius, 0, 2 * Math.PI);
    context.fill();
  }

  strokeLine(points, colour, { width = 1, dash = [], alpha = 1 } = {}) {
    const context = Object.assign(this.context, { strokeStyle: colour, lineWidth: width, globalAlpha: alpha });
    context.setLineDash(dash);
    context.beginPath();
    for (const [x, y] of points) context.lineTo(x, y);
    context.stroke();
  }

  fillPolygon(points, colour, alpha) {
    const context = Object.assign(this.context, { fillStyle: colour, globalAlpha: alpha });
    context.beginPath();
    for (const [x, y] of points) context.lineTo(x, y);
    context.fill();
  }

  drawText(text, x, y, { colour = this.dimColour, align = "left", maxWidth = Infinity, bold = false } = {}) {
    const font = bold ? `600 ${FONT}` : FONT;
    const context = Object.assign(this.context, { fillStyle: colour, textAlign: align, globalAlpha: 1, font });
    const width = context.measureText(text).width;
    if (width > maxWidth) {
      const keptLength = Math.floor((text.length * maxWidth) / width) - 2;
      text = keptLength > 2 ? `${text.slice(0, keptLength)}…` : "";
    }
    context.fillText(text, x, y);
  }

  drawRotated(x, y, angle, draw) {
    this.context.save();
    this.context.translate(x, y);
    this.context.rotate(angle);
    draw();
    this.context.restore();
  }

  drawClipped(x, width, draw) {
    this.context.save();
    this.context.beginPath();
    this.context.rect(x, 0, width, this.height);
    this.context.clip();
    draw();
    this.context.restore();
  }
}

export function computeTickStep(minStep) {
  const power = 10 ** Math.floor(Math.log10(minStep));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= minStep);
}
