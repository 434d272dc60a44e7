// The report's entry point. It reads the data embedded in its own file.

import { $ } from "./dom.js";
import { showScores } from "./plots.js";
import { StreamList } from "./streams.js";
import { View } from "./view.js";
import { formatTime } from "./format.js";

const compressed = Uint8Array.from(atob($("#report").textContent), (character) => character.charCodeAt(0));
const decompressed = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("gzip"));
const { title, notes, timelines, scores } = await new Response(decompressed).json();
const view = new View(false, scores ? showScores(scores) : undefined);
const list = new StreamList(openTimeline);
const items = timelines.map((timeline, index) => ({
  key: `${index}`,
  name: timeline.name,
  note: `${timeline.actions.length} actions, ${timeline.triggers.length} triggers`,
}));

function openTimeline(key) {
  const timeline = timelines[key];
  const timelineNotes = [
    timeline.is_truncated && `This stream is shown up to ${formatTime(timeline.end)}. For what follows, make a report with --from ${Math.floor(timeline.end)}.`,
    timeline.stride > 1 && `The grid and the cards are kept for one moment in ${timeline.stride}. For more, narrow the report with --only, --from and --to.`,
  ];
  $("#notes").textContent = [...notes, ...timelineNotes].filter(Boolean).join("\n");
  list.showStreams(items, key);
  // Start at an early trigger, preferably an assist, so that the first view is not empty.
  const early = timeline.triggers.filter(({ start }) => start.t <= (timeline.actions[32]?.[0] ?? timeline.end));
  const shown = early.findLast(({ kind }) => kind === "assist") ?? early.at(-1);
  view.openTimeline(timeline, shown?.start.t ?? timeline.actions.slice(0, 25).at(-1)?.[0] ?? timeline.end);
}

$("#status").textContent = title;
document.title = `intentd: ${title}`;
openTimeline("0");
