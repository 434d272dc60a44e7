// One stream at one time. The live page and the report differ only in where the timeline comes from.

import { drawAttention } from "./attention.js";
import { $, patchChildren, h, onClick } from "./dom.js";
import { findSampleIndex } from "./lanes.js";
import { drawMap } from "./map.js";
import { PANELS } from "./panels.js";
import { TimelineChart } from "./chart.js";
import { renderTriggers } from "./triggers.js";
import { formatTime, countUntil } from "./format.js";

const VISIBLE_ACTION_COUNT = 28;
const PLAYBACK_SECONDS = 20; // real seconds in which a report plays the displayed span

export class View {
  // While `running`, a live view follows the stream's end and a report plays.
  constructor(isLive, drawScores = () => {}) {
    Object.assign(this, { isLive, drawScores, running: isLive, zoom: 1 });
    this.chart = new TimelineChart($("#timeline"), { onSeek: (t) => this.seekTo(t), onSelect: (id) => this.selectTrigger(id) });
    const bindButton = (selector, handler) => $(selector).addEventListener("click", () => (handler(), this.scheduleDraw()));
    bindButton("#play", () => this.setRunning(!this.running));
    bindButton("#back", () => this.stepToAction(-1));
    bindButton("#forward", () => this.stepToAction(1));
    bindButton("#zoom-in", () => (this.zoom = Math.max(this.zoom / 2, 1 / 64)));
    bindButton("#zoom-out", () => (this.zoom = Math.min(this.zoom * 2, 1024)));
    bindButton("#theme", switchTheme);
    $("#scrub").addEventListener("input", ({ target }) => this.seekTo(this.timeline.start + target.valueAsNumber));
    onClick($("#triggers"), "trigger", (id) => this.toggleSelection("selectedId", id));
    onClick($("#intentions"), "intention", (name) => this.toggleSelection("expandedIntention", name));
    addEventListener("resize", () => this.scheduleDraw());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.scheduleDraw());
  }

  openTimeline(timeline, t = timeline?.end) {
    Object.assign(this, { timeline, t, from: null, selectedId: null, running: this.isLive });
    this.scheduleDraw();
  }

  updateTimeline(timeline) {
    this.timeline = timeline;
    this.t = this.running ? timeline.end : Math.max(this.t, timeline.start);
    this.scheduleDraw();
  }

  setRunning(running) {
    this.running = running;
    this.playedAt = performance.now();
    if (running && this.isLive) this.t = this.timeline.end;
    else if (running && this.t >= this.timeline.end) this.t = this.timeline.start;
  }

  seekTo(t) {
    this.running = false;
    this.t = Math.min(Math.max(t, this.timeline.start), this.timeline.end);
    this.scheduleDraw();
  }

  stepToAction(direction) {
    const { actions } = this.timeline;
    const action = direction > 0 ? actions[countUntil(actions, this.t)] : actions.findLast(([t]) => t < this.t);
    if (action) this.seekTo(action[0]);
  }

  toggleSelection(key, value) {
    this[key] = this[key] === value ? null : value;
    this.scheduleDraw();
  }

  selectTrigger(id) {
    this.seekTo(this.timeline.triggers.find(({ start }) => start.id === id).start.t);
    this.selectedId = id;
    requestAnimationFrame(() => $("#triggers .reason")?.scrollIntoView({ block: "nearest" }));
  }

  scheduleDraw() {
    this.request ??= requestAnimationFrame(() => {
      this.request = null;
      $("#stream").hidden = !this.timeline;
      if (this.timeline) this.drawView();
      if (!this.running || !this.timeline) this.drawScores();
    });
  }

  drawView() {
    const span = this.zoom * computeDefaultSpan(this.timeline);
    if (this.running && !this.isLive) this.advancePlayback(span);
    const { timeline, t, selectedId, expandedIntention } = this;
    const isOutOfRange = this.from === null || span !== this.span || t < this.from || t > this.from + span;
    if (this.running || isOutOfRange) this.from = Math.max(t - 0.8 * span, timeline.start - 0.02 * span);
    this.span = span;
    const sample = timeline.samples[findSampleIndex(timeline, t)];
    const viewport = { timeline, t, sample, selectedId, expandedIntention, from: this.from, to: this.from + span };
    this.drawControls(viewport);
    this.chart.drawLanes(viewport);
    drawCards(viewport, this.isLive);
  }

  advancePlayback(span) {
    const now = performance.now();
    this.t = Math.min(this.t + ((now - this.playedAt) / 1000) * (span / PLAYBACK_SECONDS), this.timeline.end);
    this.playedAt = now;
    this.running = this.t < this.timeline.end;
    this.scheduleDraw();
  }

  drawControls({ timeline, t, sample }) {
    $("#name").textContent = timeline.name;
    $("#clock").textContent = formatTime(t);
    patchChildren($("#play"), [new Text(this.running ? "Pause" : this.isLive ? "Go live" : "Play")]);
    Object.assign($("#scrub"), { max: Math.ceil(1000 * (timeline.end - timeline.start)) / 1000, value: t - timeline.start });
    const pastCount = countUntil(timeline.actions, t);
    const latest = timeline.actions.slice(Math.max(pastCount - 4, 0), pastCount).map(([, , atom, , by]) => (by ? `${by}: ${atom}` : atom));
    const age = sample && sample.t < t ? ` · the cards are as of ${formatTime(sample.t)}` : "";
    $("#latest").textContent = `Latest actions: ${latest.join(" → ") || "none"}${age}`;
  }
}

// The result is a power of the square root of 2, so that a live axis does not change with every action.
function computeDefaultSpan(timeline) {
  const gaps = (timeline.gaps ??= timeline.actions.slice(1).map(([t], index) => t - timeline.actions[index][0]).sort((a, b) => a - b));
  const typicalSpan = (gaps.length > 8 && VISIBLE_ACTION_COUNT * gaps[Math.floor(0.7 * gaps.length)]) || Infinity;
  const span = Math.max(Math.min(typicalSpan, 1.2 * (timeline.end - timeline.start)), 10);
  return 2 ** (Math.ceil(2 * Math.log2(span)) / 2);
}

function drawCards(viewport, isLive) {
  const { timeline, sample, t } = viewport;
  for (const [id, render] of Object.entries(PANELS)) {
    const children = sample ? render(viewport) : [];
    const emptyMessage = isLive ? "Detail is kept from when the stream is opened until it ends." : "Nothing is believed yet.";
    if (!sample && id === "intentions") children.push(h("p", { class: "dim" }, emptyMessage));
    // A card stays visible once it has had content, so that the layout does not shift.
    const card = $(`#${id}`);
    card.hidden = !children.length && card.dataset.stream !== timeline.name;
    if (children.length) card.dataset.stream = timeline.name;
    patchChildren($(`#${id} > div`), children.length ? children : [h("p", { class: "dim" }, "None now.")]);
  }
  $("#triggers").hidden = !timeline.model.intentions.length && !timeline.model.assists;
  patchChildren($("#triggers > div"), renderTriggers(viewport));
  $("#scene").hidden = !sample?.scene;
  if (sample?.scene) drawMap($("#scene canvas"), sample.scene, timeline.model);
  $("#attention").hidden = !timeline.attention?.length;
  if (timeline.attention?.length) drawAttention($("#attention canvas"), timeline.attention, t);
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
}
