// A top-down view of a scene: the track and predicted paths of one person, their neighbours, landmarks and zones.

import { Painter, computeTickStep } from "./painter.js";

const HEIGHT = 270;

export function drawMap(canvas, { tracks, paths }, model) {
  const painter = new Painter(canvas, HEIGHT);
  const ownTrack = tracks[0][2];
  const [cx, cy] = ownTrack.at(-1);
  const radius = Math.max(4, ...[ownTrack, ...paths.map(([, path]) => path)].flat().map(([x, y]) => Math.hypot(x - cx, y - cy)));
  const scale = HEIGHT / 2 / (2 * Math.ceil(radius / 2)); // quantized, so that the zoom stays stable
  const toPixels = ([x, y]) => [painter.width / 2 + scale * (x - cx), HEIGHT / 2 - scale * (y - cy)];
  const step = computeTickStep(30 / scale);
  const [left, top] = toPixels([step * Math.round(cx / step), step * Math.round(cy / step)]);
  for (let x = left % (step * scale); x < painter.width; x += step * scale) painter.fillRect(x, 0, 1, HEIGHT, painter.lineColour);
  for (let y = top % (step * scale); y < HEIGHT; y += step * scale) painter.fillRect(0, y, painter.width, 1, painter.lineColour);
  drawLandmarksAndZones(painter, toPixels, model);
  const maxProbability = Math.max(...paths.map(([p]) => p));
  for (const [p, path] of paths) {
    const alpha = 0.2 + (0.8 * p) / maxProbability;
    painter.strokeLine([ownTrack.at(-1), ...path].map(toPixels), painter.accentColour, { width: 1 + (1.5 * p) / maxProbability, dash: [4, 3], alpha });
    painter.fillCircle(...toPixels(path.at(-1)), 2.5, painter.accentColour, alpha);
  }
  tracks.forEach(([id, isPerson, trail], index) => {
    const [colour, [x, y]] = [index ? painter.dimColour : painter.textColour, toPixels(trail.at(-1))];
    painter.strokeLine(trail.map(toPixels), colour, { width: index ? 1 : 2, alpha: 0.7 });
    if (isPerson) painter.fillCircle(x, y, index ? 4 : 6, colour);
    else painter.fillRect(x - 4, y - 4, 8, 8, colour);
    painter.drawText(id, x + 8, y - 8, { colour, maxWidth: 90 });
  });
  painter.drawText(`grid ${step} m`, 4, HEIGHT - 8);
}

function drawLandmarksAndZones(painter, toPixels, { landmarks, zones }) {
  const landmarkNames = new Set(landmarks.map(([name]) => name));
  for (const [name, corners] of zones) {
    const outline = [...corners, corners[0]].map(toPixels);
    painter.fillPolygon(outline, painter.dimColour, 0.12);
    painter.strokeLine(outline, painter.dimColour, { alpha: 0.6 });
    const centroid = [0, 1].map((axis) => corners.reduce((sum, corner) => sum + corner[axis], 0) / corners.length);
    if (!landmarkNames.has(name)) painter.drawText(name, ...toPixels(centroid), { align: "center", maxWidth: 120 });
  }
  for (const [name, point] of landmarks) {
    const [x, y] = toPixels(point);
    painter.drawRotated(x, y, Math.PI / 4, () => painter.fillRect(-4, -4, 8, 8, painter.textColour, 0.7));
    painter.drawText(name, x, y + 14, { align: "center", maxWidth: 120 });
  }
}
