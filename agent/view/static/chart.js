// The chart that stacks the lanes on one time axis.

import { buildHeatmapLane } from "./heatmap.js";
import { ROW_HEIGHT, buildActionLane, buildCurveLane, buildLabelLane, buildSpeedLane, buildTriggerLane } from "./lanes.js";
import { Painter, computeTickStep } from "./painter.js";
import { formatTime } from "./format.js";

const MARGIN = 146;
const AXIS_HEIGHT = 18;

export class TimelineChart {
  constructor(canvas, { onSeek, onSelect }) {
    this.canvas = canvas;
    this.targets = [];
    const getTimeAt = (event) => this.from + ((event.offsetX - MARGIN) / (canvas.clientWidth - MARGIN)) * (this.to - this.from);
    canvas.addEventListener("click", (event) => {
      const { offsetX: x, offsetY: y } = event;
      const hit = this.targets.findLast((it) => it.left <= x && x <= it.right && it.top <= y && y <= it.bottom);
      if (x >= MARGIN) hit ? onSelect(hit.id) : onSeek(getTimeAt(event));
    });
    canvas.addEventListener("pointermove", (event) => {
      if (event.buttons && event.movementX && event.offsetX >= MARGIN) onSeek(getTimeAt(event));
    });
  }

  drawLanes(state) {
    const { from, to } = Object.assign(this, { from: state.from, to: state.to, targets: [] });
    const width = this.canvas.clientWidth - MARGIN;
    const viewport = { ...state, x: (t) => MARGIN + ((t - from) / (to - from)) * width };
    const builders = [buildSpeedLane, buildActionLane, buildCurveLane, buildLabelLane, buildTriggerLane, buildHeatmapLane];
    const lanes = builders.map((build) => build(viewport, this.targets)).filter(Boolean);
    const getGap = (lane) => (lane.title ? 20 : 4);
    const painter = new Painter(this.canvas, lanes.reduce((sum, lane) => sum + lane.height + getGap(lane), AXIS_HEIGHT));
    drawAxis(painter, viewport, width);
    let top = 0;
    for (const lane of lanes) {
      top += getGap(lane);
      lane.top = top;
      drawMargin(painter, lane, top);
      painter.drawClipped(MARGIN, width, () => lane.draw(painter, top));
      top += lane.height;
    }
    painter.drawClipped(MARGIN, width, () => {
      painter.fillRect(viewport.x(viewport.t) + 4, 14, width, top - 14, painter.cardColour, viewport.t < viewport.timeline.end ? 0.45 : 0);
      painter.fillRect(viewport.x(viewport.t), 14, 1, top - 12, painter.accentColour);
      for (const lane of lanes) lane.drawForecast?.(painter, lane.top);
    });
  }
}

function drawAxis(painter, { from, to, x }, width) {
  const step = computeTickStep(((to - from) * 80) / Math.max(width, 80));
  for (let tick = Math.ceil(from / step); tick * step < to; tick++) {
    painter.fillRect(x(tick * step), 18, 1, painter.height - AXIS_HEIGHT - 16, painter.lineColour, 0.6);
    if (x(tick * step) < painter.width - 24) painter.drawText(formatTime(tick * step, 2), x(tick * step), painter.height - 7, { align: "center" });
  }
}

function drawMargin(painter, { title, note = "", labels, height }, top) {
  painter.drawText(title, 0, top - 9, { colour: painter.textColour, bold: true });
  painter.drawText(note, MARGIN, top - 9, { maxWidth: painter.width - MARGIN });
  labels.forEach(([text, colour, fraction], row) => {
    const y = top + (fraction === undefined ? ROW_HEIGHT * (row + 0.5) : fraction * height);
    if (colour) painter.fillCircle(MARGIN - 8, y, 3.5, colour);
    painter.drawText(text, MARGIN - 16, y, { align: "right", maxWidth: MARGIN - 16 });
  });
}
