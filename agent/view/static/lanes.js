// The timeline's lanes. Each has a title, a height, margin labels, and a function that draws it from `top` down.
// A `viewport` holds the timeline, the displayed time `t`, its detail sample, the range `from`..`to`, and `x(t)`.

import { formatAtom, getColour, countUntil, getAtomName, getAtomColour, sliceRange } from "./format.js";

export const ROW_HEIGHT = 13;
const MAX_ACTION_ROWS = 12;
const TRIGGER_ROW_HEIGHT = 16;

function selectActionRows(timeline) {
  const counts = new Map();
  for (const [, name] of timeline.actions) counts.set(name, (counts.get(name) ?? 0) + 1);
  const common = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a)).slice(0, MAX_ACTION_ROWS);
  const rows = common.sort((a, b) => timeline.model.actions.indexOf(a) - timeline.model.actions.indexOf(b));
  return counts.size > MAX_ACTION_ROWS ? [...rows, "(others)"] : rows;
}

// A car's action is a regime, which lasts until the next.
function forEachRegime({ timeline, from, to, x }, draw) {
  sliceRange(timeline.actions, from, to).forEach(([t, name], index, shown) => {
    const width = x(shown[index + 1]?.[0] ?? timeline.end) - x(t);
    draw(name, x(t), width, getColour(timeline.model.actions.indexOf(name) + timeline.model.latent_types.length));
  });
}

export function buildActionLane(viewport) {
  const { timeline, sample, from, to, x } = viewport;
  const rows = (timeline.rows ??= selectActionRows(timeline));
  const draw = (painter, top) => {
    const getY = (name) => top + ROW_HEIGHT * ((rows.includes(name) ? rows.indexOf(name) : rows.length - 1) + 0.5);
    rows.forEach((name) => painter.fillRect(x(from), getY(name), painter.width, 1, painter.lineColour, 0.6));
    if (timeline.speeds.length) forEachRegime(viewport, (name, left, width, colour) => painter.fillRect(left, getY(name) - 4, width, 8, colour));
    else {
      const shown = sliceRange(timeline.actions, from, to);
      painter.strokeLine(shown.map(([t, name]) => [x(t), getY(name)]), painter.dimColour, { alpha: 0.25 });
      for (const [t, name, , p, by] of shown) painter.fillCircle(x(t), getY(name), by ? 2 : 3.5, painter.textColour, 0.3 + 0.7 * p);
    }
  };
  const drawForecast = (painter, top) => {
    const getY = (name) => top + ROW_HEIGHT * (rows.indexOf(name) + 0.5);
    const next = sample?.ahead?.[0];
    if (next && rows.includes(next.action) && next.t >= viewport.t) {
      painter.strokeLine([[x(viewport.t), getY(next.action)], [x(next.t), getY(next.action)]], painter.accentColour, { dash: [2, 2] });
      painter.fillCircle(x(next.t), getY(next.action), 6, painter.accentColour, 0.4);
      painter.drawText(`${formatAtom(next.action, next.args)}?`, x(next.t) + 9, getY(next.action), { colour: painter.accentColour, maxWidth: painter.width - x(next.t) - 9 });
    }
  };
  const title = timeline.speeds.length ? "Regimes" : "Actions";
  return rows.length && { title, height: ROW_HEIGHT * rows.length, labels: rows.map((name) => [name]), draw, drawForecast };
}

export function buildSpeedLane(viewport) {
  const { timeline, from, to, x } = viewport;
  const height = 5 * ROW_HEIGHT;
  const maxSpeed = (timeline.maxSpeed ??= 10 * Math.ceil(0.36 * timeline.speeds.reduce((a, [, v]) => Math.max(a, v), 1)));
  const draw = (painter, top) => {
    forEachRegime(viewport, (_, left, width, colour) => painter.fillRect(left, top, width, height, colour, 0.18));
    const runs = [[]];
    for (const [t, speed] of sliceRange(timeline.speeds, from, to)) {
      if (speed === null) runs.push([]);
      else runs.at(-1).push([x(t), top + height * (1 - (3.6 * speed) / maxSpeed)]);
    }
    for (const run of runs) painter.strokeLine(run, painter.textColour, { width: 1.5 });
  };
  return timeline.speeds.length && { title: "Speed", height, labels: [[`${maxSpeed} km/h`], [""], [""], [""], ["0"]], draw };
}

export function buildLabelLane({ timeline, from, to, x }) {
  const draw = (painter, top) => {
    for (const [t, until, name] of timeline.labels.filter(([t, until]) => until >= from && t <= to)) {
      const left = Math.max(x(t), x(from));
      painter.fillRect(left, top, Math.max(x(until) - left - 1, 2), ROW_HEIGHT + 1, getAtomColour(timeline.model, name), 0.35);
      painter.drawText(name, left + 3, top + 7, { colour: painter.textColour, maxWidth: x(until) - left - 5 });
    }
  };
  return timeline.labels.length && { title: "", height: ROW_HEIGHT + 1, labels: [["labelled truth"]], draw };
}

export function buildCurveLane({ timeline, from, to, x }) {
  const { model } = timeline;
  const height = 8 * ROW_HEIGHT;
  const draw = (painter, top) => {
    const getY = (p) => top + 2 + (height - 4) * (1 - Math.min(p, 1));
    const drawLevel = (p, colour, dash) => painter.strokeLine([[x(from), getY(p)], [x(to), getY(p)]], colour, { dash });
    const hasOneThreshold = new Set(model.thresholds).size === 1;
    const shown = sliceRange(timeline.curves, from, to);
    drawLevel(0, painter.lineColour, []);
    drawLevel(model.release, painter.lineColour, [2, 3]);
    model.intentions.forEach((_, index) => {
      drawLevel(model.thresholds[index], hasOneThreshold ? painter.dimColour : getColour(index), [5, 4]);
      if (shown.every(([, probabilities]) => probabilities[index] < 0.02)) return;
      // A step function, because a belief holds until the next one.
      const points = shown.flatMap(([t, probabilities], n) => [t, shown[n + 1]?.[0] ?? timeline.end].map((at) => [x(at), getY(probabilities[index])]));
      painter.strokeLine(points, getColour(index), { width: 1.8 });
    });
  };
  const thresholds = [...new Set(model.thresholds)].slice(0, 1).map((p) => [`threshold ${p}`, null, 1 - p]);
  const labels = [...thresholds, [`release ${model.release}`, null, 1 - model.release], ["0", null, 0.97]];
  return model.intentions.length && { title: "Intentions", height, labels, draw };
}

export function buildTriggerLane({ timeline, from, to, x, selectedId }, targets) {
  const assignRow = (ends, start, end) => {
    const freeRow = ends.findIndex((last) => last <= start);
    const row = freeRow >= 0 ? freeRow : Math.min(ends.length, 1);
    ends[row] = end;
    return row;
  };
  const draw = (painter, top) => {
    const ends = { intention: [], assist: [] };
    const positioned = timeline.triggers.map(({ kind, start, end }) => {
      const until = end?.t ?? timeline.end;
      return [start, until, top + TRIGGER_ROW_HEIGHT * (assignRow(ends[kind], start.t, until) + (kind === "assist" ? 2 : 0))];
    });
    const nextLeft = new Map(); // per row, the x of the next trigger, up to which a label may extend
    for (const [start, until, y] of positioned.reverse()) {
      if (until < from || start.t > to) continue;
      const left = Math.max(x(start.t), x(from));
      const width = Math.max(x(until) - left - 1, 5);
      const colour = getAtomColour(timeline.model, start.intention ?? start.assist);
      painter.fillRect(left, y, width, TRIGGER_ROW_HEIGHT - 2, colour, start.id === selectedId ? 0.6 : 0.25);
      painter.fillRect(x(start.t), y, 2.5, TRIGGER_ROW_HEIGHT - 2, colour);
      const maxWidth = (nextLeft.get(y) ?? painter.width) - left - 7;
      const text = start.assist ?? (maxWidth < 150 ? getAtomName(start.intention) : start.intention);
      nextLeft.set(y, left);
      painter.drawText(text, left + 5, y + 7.5, { colour: painter.textColour, maxWidth });
      targets.push({ id: start.id, left: left - 3, right: left + width + 3, top: y, bottom: y + TRIGGER_ROW_HEIGHT });
    }
  };
  const rows = timeline.model.assists ? 4 : 2;
  const labels = [["announced", null, 0.45 / rows], ...(rows > 2 ? [["assists", null, 2.45 / rows]] : [])];
  return (timeline.model.intentions.length || timeline.model.assists) && { title: "Triggers", height: rows * TRIGGER_ROW_HEIGHT, labels, draw };
}

export const findSampleIndex = (timeline, t) => countUntil(timeline.samples, t, (sample) => sample.t) - 1;
