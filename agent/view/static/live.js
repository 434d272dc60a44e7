// The live page's entry point. It polls, so a slow or hidden page costs the daemon nothing.

import { $, patchChildren, h } from "./dom.js";
import { StreamList } from "./streams.js";
import { View } from "./view.js";

const [LIST_INTERVAL, STREAM_INTERVAL] = [1000, 200]; // ms
const MAX_SAMPLES = 600;

const view = new View(true);
const list = new StreamList(openStream);
let current = new URLSearchParams(location.hash.slice(1)).get("stream");
let isUserSelected = current !== null;

function openStream(name, byUser = true) {
  current = name;
  isUserSelected = byUser;
  if (byUser) history.replaceState(null, "", `#${new URLSearchParams({ stream: name })}`);
  view.openTimeline(null);
  list.showStreams(list.items, current);
}

async function fetchStreamList() {
  const { streams, live, can_send } = await (await fetch("api/streams")).json();
  const items = streams.map(({ name, intention, p, assists, ended }) => {
    const note = ended ? "ended" : (assists ? "helping: " : "") + (p >= 0.2 ? intention : "idle");
    return { key: name, name, note, p: ended ? 0 : p, isOpen: assists > 0, ended };
  });
  // Until the user selects a stream, the page switches away from one that has ended.
  const shown = items.find(({ key }) => key === current);
  if (!isUserSelected && items.length && (!shown || (shown.ended && !items[0].ended && view.running))) openStream(items[0].key, false);
  list.showStreams(items, current);
  $("#send").hidden = !can_send;
  const emptyMessage = items.length ? `No event has arrived for ${current}.` : "Waiting for the first event.";
  $("#notes").textContent = items.some(({ key }) => key === current) ? "" : emptyMessage;
  showStatus(`${live} live ${live === 1 ? "stream" : "streams"}${live > items.length ? `; the latest ${items.length} are listed` : ""}`);
}

async function fetchStream() {
  const name = current;
  const displayed = view.timeline;
  if (!list.items.some(({ key }) => key === name)) return displayed && view.openTimeline(null);
  if (displayed && !view.running) return; // paused
  const response = await fetch(`api/stream?${new URLSearchParams({ name, known: displayed?.version ?? "" })}`);
  if (response.status !== 200) return;
  const timeline = await response.json();
  if (name !== current || displayed !== view.timeline) return;
  if (displayed && timeline.start >= displayed.start && timeline.end >= displayed.end && `${timeline.model.latent_types}` === `${displayed.model.latent_types}`) {
    const earlier = displayed.samples.filter(({ t }) => t < (timeline.samples[0]?.t ?? Infinity));
    timeline.samples = [...earlier, ...timeline.samples].slice(-MAX_SAMPLES);
    if (view.running) view.updateTimeline(timeline);
  } else {
    view.openTimeline(timeline);
    patchChildren($("#known-actions"), timeline.model.actions.map((value) => h("option", { value })));
  }
}

function showStatus(status, isDisconnected = false) {
  $("#status").textContent = status;
  $("#status").classList.toggle("disconnected", isDisconnected);
}

async function pollForever(fetchUpdate, interval) {
  try {
    if (!document.hidden) await fetchUpdate();
  } catch (error) {
    showStatus("The daemon does not answer. This is its last known state.", true);
    console.info(error);
  }
  setTimeout(pollForever, interval, fetchUpdate, interval);
}

$("#send").addEventListener("submit", async (event) => {
  event.preventDefault();
  const { stream, actionName, args } = Object.fromEntries(new FormData(event.target));
  const body = JSON.stringify({ stream, action: actionName, args: args.split(",").map((arg) => arg.trim()).filter(Boolean) });
  const response = await fetch("api/action", { method: "POST", body }).catch(() => null);
  $("#send output").textContent = response?.ok ? `Sent ${actionName}.` : `Not sent: ${(await response?.text()) ?? "no answer"}`;
  if (response?.ok && stream !== current) openStream(stream);
});

pollForever(fetchStreamList, LIST_INTERVAL);
pollForever(fetchStream, STREAM_INTERVAL);
