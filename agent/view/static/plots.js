// The model's scores against the labels.

import { $, h } from "./dom.js";
import { Painter } from "./painter.js";
import { getColour, formatPercent } from "./format.js";

const HEIGHT = 300;
const METRICS = [
  ["intention_error_pct", "intention error", (value) => `${value.toFixed(1)}%`],
  ["next_error_pct", "next-action error", (value) => `${value.toFixed(1)}%`],
  ["trigger_precision", "trigger precision", formatPercent],
  ["trigger_recall", "trigger recall", formatPercent],
  ["false_triggers_per_hour", "false triggers an hour", (value) => value.toFixed(1)],
  ["intention_ece", "calibration error", (value) => value.toFixed(3)],
];

// Creates the cards, and returns the function that draws their plots.
export function showScores(scores) {
  const available = METRICS.filter(([key]) => key in scores.metrics);
  const tiles = available.map(([key, name, format]) => h("span", {}, h("b", {}, format(scores.metrics[key])), h("small", {}, name)));
  const renderCard = (attributes, title, note, body) => h("section", attributes, h("h2", {}, title, h("small", {}, ` ${note}`)), body);
  const renderPlot = (id, title, note) => renderCard({ class: "card", id }, title, note, h("canvas", { role: "img", "aria-label": title }));
  $("#scores").before(renderCard({ class: "card", id: "metrics" }, "Against the labels", "over all of the recordings", h("div", { class: "metrics" }, tiles)));
  $("#scores").append(
    renderPlot("calibration", "Calibration", "how often right, by confidence"),
    renderPlot("confusion", "Confusion", "the truth (down), the prediction (across)"),
    renderPlot("leads", "Lead time", "from a trigger to its label's end"),
  );
  return () => {
    drawCalibration(new Painter($("#calibration canvas"), HEIGHT), scores.reliability);
    drawConfusion(new Painter($("#confusion canvas"), HEIGHT), scores.confusion);
    drawLeadTimes(new Painter($("#leads canvas"), HEIGHT), scores.leads);
  };
}

function drawAxes(painter, formatX, formatY) {
  const toPixels = (x, y) => [40 + x * (painter.width - 60), HEIGHT - 22 - y * (HEIGHT - 50)];
  for (const fraction of [0, 0.25, 0.5, 0.75, 1]) {
    painter.strokeLine([toPixels(0, fraction), toPixels(1, fraction)], painter.lineColour);
    painter.drawText(formatY(fraction), 34, toPixels(0, fraction)[1], { align: "right" });
    painter.drawText(formatX(fraction), toPixels(fraction, 0)[0], HEIGHT - 9, { align: "center" });
  }
  return toPixels;
}

function drawCalibration(painter, reliability) {
  const toPixels = drawAxes(painter, formatPercent, formatPercent);
  painter.strokeLine([toPixels(0, 0), toPixels(1, 1)], painter.dimColour, { dash: [4, 4] });
  [["intention", "intention"], ["next", "next action"]].forEach(([key, name], index) => {
    const bins = reliability[key] ?? [];
    const maxCount = Math.max(...bins.map(({ n }) => n));
    painter.strokeLine(bins.map((bin) => toPixels(bin.confidence, bin.accuracy)), getColour(index), { width: 1.5 });
    for (const bin of bins) painter.fillCircle(...toPixels(bin.confidence, bin.accuracy), 2 + 5 * Math.sqrt(bin.n / maxCount), getColour(index), 0.85);
    painter.fillCircle(46 + 90 * index, 10, 4, getColour(index));
    painter.drawText(name, 54 + 90 * index, 10);
  });
}

function drawConfusion(painter, { names, counts }) {
  const [left, footerHeight] = [120, 92];
  const [width, height] = [(painter.width - left) / names.length, (HEIGHT - footerHeight) / names.length];
  counts.forEach((row, y) => {
    const total = Math.max(row.reduce((a, b) => a + b), 1);
    painter.drawText(names[y], left - 6, height * (y + 0.5), { align: "right", maxWidth: left - 6 });
    const drawLabel = () => painter.drawText(names[y], 0, 0, { align: "right", maxWidth: footerHeight * 1.25 });
    painter.drawRotated(left + width * (y + 0.5), HEIGHT - footerHeight + 6, -Math.PI / 4, drawLabel);
    row.forEach((count, x) => {
      painter.fillRect(left + x * width, y * height, width - 1, height - 1, painter.accentColour, 0.04 + 0.96 * (count / total));
      const style = { align: "center", maxWidth: width, colour: count > 0.6 * total ? painter.cardColour : painter.textColour };
      if (count) painter.drawText(`${count}`, left + width * (x + 0.5), height * (y + 0.5), style);
    });
  });
}

function drawLeadTimes(painter, { counts, edges, median }) {
  if (median === null) return painter.drawText("No trigger fired within a label.", 0, 12);
  const maxCount = 4 * Math.ceil(Math.max(...counts) / 4);
  const toPixels = drawAxes(painter, (fraction) => `${+(fraction * edges.at(-1)).toPrecision(2)} s`, (fraction) => `${fraction * maxCount}`);
  counts.forEach((count, bin) => {
    const [[left, top], [right, bottom]] = [toPixels(bin / counts.length, count / maxCount), toPixels((bin + 1) / counts.length, 0)];
    painter.fillRect(left, top, right - left - 2, bottom - top, painter.accentColour, 0.8);
  });
  painter.strokeLine([0, 1].map((y) => toPixels(median / edges.at(-1), y)), painter.textColour, { dash: [4, 4] });
  painter.drawText(`median ${median.toFixed(1)} s`, 40, 10);
}
