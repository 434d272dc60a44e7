// One attention map per encoder head, over the grid cells up to the displayed time.

import { Painter } from "./painter.js";
import { formatTime, countUntil } from "./format.js";

const CELL_COUNT = 24;
const [ROW_HEIGHT, MARGIN, FOOTER_HEIGHT] = [7, 60, 74]; // px

export function drawAttention(canvas, cells, t) {
  const endIndex = Math.min(Math.max(countUntil(cells, t), CELL_COUNT), cells.length);
  const shown = cells.slice(Math.max(endIndex - CELL_COUNT, 0), endIndex);
  const attended = shown.flatMap(([, actions]) => actions);
  const names = new Map(attended.map(([time, name]) => [time, name]));
  const times = [...names.keys()].sort((a, b) => a - b);
  const painter = new Painter(canvas, 18 + CELL_COUNT * ROW_HEIGHT + FOOTER_HEIGHT);
  const headCount = attended[0]?.[2].length ?? 0;
  const maxWeight = Math.max(0.01, ...attended.flatMap(([, , weights]) => weights));
  const panelWidth = (painter.width - MARGIN) / headCount;
  const columnWidth = (panelWidth - 12) / times.length;
  shown.forEach(([time], row) => row % 4 || painter.drawText(formatTime(time), MARGIN - 6, 22 + row * ROW_HEIGHT, { align: "right" }));
  for (let head = 0; head < headCount; head++) {
    const left = MARGIN + head * panelWidth;
    painter.drawText(`head ${head + 1}`, left, 8);
    painter.fillRect(left, 18, panelWidth - 12, shown.length * ROW_HEIGHT, painter.lineColour, 0.35);
    shown.forEach(([, actions], row) => {
      for (const [time, , weights] of actions) {
        painter.fillRect(left + columnWidth * times.indexOf(time), 18 + row * ROW_HEIGHT, columnWidth, ROW_HEIGHT, painter.accentColour, weights[head] / maxWeight);
      }
    });
    times.forEach((time, index) => {
      if (index % Math.ceil(11 / columnWidth)) return;
      const drawLabel = () => painter.drawText(names.get(time), 0, 0, { align: "right", maxWidth: FOOTER_HEIGHT - 6 });
      painter.drawRotated(left + columnWidth * (index + 0.5), 22 + shown.length * ROW_HEIGHT, -Math.PI / 2, drawLabel);
    });
  }
}
