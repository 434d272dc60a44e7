// The grid of mental events, as estimated at the displayed time.

import { ROW_HEIGHT, findSampleIndex } from "./lanes.js";
import { getColour, countUntil } from "./format.js";

const MAX_ROWS = 14;
const INSTANT_WIDTH = 9; // px; a cell at an action has no duration
const MIN_REVISION = 0.1; // difference in opacity, which is the square root of the probability

// A sample has only the latest cells. Each older cell comes from the last sample that contains it.
function collectCells(samples, sampleIndex, from) {
  const cells = [];
  for (let coveredFrom = Infinity; sampleIndex >= 0 && coveredFrom > from; sampleIndex--) {
    const older = samples[sampleIndex].grid.filter(([t, until]) => t < coveredFrom && until <= coveredFrom);
    cells.push(...older);
    coveredFrom = older[0]?.[0] ?? coveredFrom;
  }
  return cells.sort((a, b) => b[1] - b[0] - (a[1] - a[0]));
}

function selectRows(timeline) {
  const sums = timeline.model.latent_types.map(() => 0);
  for (const { grid } of timeline.samples) for (const [, , probabilities] of grid) for (const [typeIndex, p] of probabilities) sums[typeIndex] += p;
  return [...sums.keys()].sort((a, b) => sums[b] - sums[a]).slice(0, MAX_ROWS).sort((a, b) => a - b);
}

export function buildHeatmapLane({ timeline, t: now, from, x }) {
  const rows = (timeline.heatmapRows ??= selectRows(timeline));
  const sampleIndex = findSampleIndex(timeline, now);
  const draw = (painter, top) => {
    rows.forEach((_, row) => painter.fillRect(x(from), top + row * ROW_HEIGHT, painter.width, ROW_HEIGHT - 1, painter.lineColour, 0.35));
    const lastActionTime = timeline.actions[countUntil(timeline.actions, timeline.samples[sampleIndex]?.t) - 1]?.[0];
    const earlier = timeline.samples.findLast(({ t }) => t < lastActionTime);
    const previousCells = new Map(earlier?.grid.map(([t, until, probabilities]) => [`${t} ${until}`, new Map(probabilities)]));
    for (const [t, until, probabilities] of collectCells(timeline.samples, sampleIndex, from)) {
      const width = until > t ? Math.max(x(until) - x(t), 1) : INSTANT_WIDTH;
      const left = (x(t) + x(until) - width) / 2;
      const current = new Map(probabilities);
      const previous = previousCells.get(`${t} ${until}`);
      rows.forEach((typeIndex, row) => {
        const [p, y] = [current.get(typeIndex) ?? 0, top + row * ROW_HEIGHT];
        if (p) painter.fillRect(left, y, width, ROW_HEIGHT - 1, getColour(typeIndex), Math.sqrt(Math.min(p, 1)));
        if (previous && Math.abs(Math.sqrt(p) - Math.sqrt(previous.get(typeIndex) ?? 0)) >= MIN_REVISION) {
          const [right, bottom] = [left + width, y + ROW_HEIGHT - 1];
          painter.strokeLine([[left, y], [right, y], [right, bottom], [left, bottom], [left, y]], painter.textColour, { width: 1.3 });
        }
      });
    }
  };
  const labels = rows.map((typeIndex) => [timeline.model.latent_types[typeIndex], getColour(typeIndex)]);
  const note = "when each arose, in hindsight; the latest action has revised the outlined cells";
  return rows.length && { title: "Mental events", note, height: ROW_HEIGHT * rows.length, labels, draw };
}
