// The triggers up to the displayed time, latest first, and the reasons for the selected one.

import { h } from "./dom.js";
import { formatTime, getAtomName, formatPercent } from "./format.js";

const MAX_LISTED = 30;

export function renderTriggers({ timeline, t, selectedId }) {
  const past = timeline.triggers.filter(({ start }) => start.t <= t);
  const listed = past.filter(({ start }, index) => index >= past.length - MAX_LISTED || start.id === selectedId).reverse();
  if (!listed.length) return [h("p", { class: "dim" }, "None so far.")];
  return listed.flatMap((trigger) => {
    const { start } = trigger;
    const end = trigger.end?.t <= t ? trigger.end : null;
    const row = h(
      "button",
      { class: "row trigger", "data-trigger": start.id, "aria-expanded": start.id === selectedId },
      h("span", { class: "number dim" }, formatTime(start.t)),
      h("span", { class: "truncated" }, start.assist ? h("b", {}, `assist ${start.assist}`) : start.intention),
      h("span", { class: end ? "dim" : "open" }, end ? (end.reason ?? end.state) : "open"),
    );
    return [row, start.id === selectedId && h("div", { class: "reason" }, renderReasons(timeline, trigger, end))];
  });
}

function renderReasons(timeline, trigger, end) {
  const { start } = trigger;
  const ending = end && h("p", {}, `Ended at ${formatTime(end.t)}: ${[...new Set([end.state, end.reason ?? end.state])].join(", ")}.`);
  if (!start.assist) {
    return [h("p", {}, `Announced at ${formatPercent(start.p)}; it arose at about ${formatTime(start.since)}.`), ...renderEvidence(start), ending];
  }
  const name = start.intention && getAtomName(start.intention);
  const purpose = start.intention ? `For ${start.intention}` : "Started";
  const served = timeline.triggers.findLast((it) => !it.start.assist && it.start.t <= start.t && getAtomName(it.start.intention) === name);
  return [
    ...trigger.rules.map((text) => h("p", {}, h("code", {}, text))),
    h("p", {}, `${purpose} at ${formatPercent(start.p)}, needed at ${formatTime(start.needed_at)}. That rests on:`),
    ...renderEvidence(served?.start ?? start),
    ending,
  ];
}

function renderEvidence(start) {
  const renderChip = (event) => h("span", { class: "chip" }, event.action, h("small", {}, ` ${formatTime(event.t)}`));
  return (start.because ?? []).map(({ rule, events }) => h("p", {}, h("code", {}, rule), h("br", {}), events.map(renderChip)));
}
