// The list of streams.

import { $, renderBar, patchChildren, h, onClick } from "./dom.js";

export class StreamList {
  constructor(onSelect) {
    this.items = [];
    onClick($("#streams"), "key", onSelect);
    $("#filter").addEventListener("input", () => this.showStreams(this.items, this.current));
  }

  // Each item has a `key`, a `name`, a `note`, and optionally a probability `p` and `isOpen`.
  showStreams(items, current) {
    Object.assign(this, { items, current });
    const filterText = $("#filter").value.toLowerCase();
    const rows = items.filter(({ name }) => name.toLowerCase().includes(filterText)).map(({ key, name, note, p, isOpen }) =>
      h(
        "button",
        { class: "stream", "data-key": key, "aria-current": key === current, title: name },
        h("b", { class: "truncated" }, name),
        h("small", { class: isOpen ? "truncated open" : "truncated" }, note),
        p !== undefined && renderBar(p),
      ),
    );
    patchChildren($("#streams"), rows);
  }
}
