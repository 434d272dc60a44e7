// The cards that describe one sample. Each function returns its card's children, possibly none.

import { renderBar, h } from "./dom.js";
import { formatAtom, getColour, getAtomName, formatPercent, getAtomColour } from "./format.js";

const renderNumber = (text) => h("span", { class: "number" }, text);
const renderTruncated = (text, className = "") => h("span", { class: `truncated ${className}`, title: text }, text);

function renderIntentions({ timeline: { model }, sample, expandedIntention }) {
  const ranked = sample.intentions.map((verdict, index) => ({ ...verdict, index, p: verdict.p ?? 0 }));
  // A long list is sorted by probability; a short one keeps the model's order, so that its rows do not move.
  if (ranked.length > 10) ranked.sort((a, b) => b.p - a.p);
  return ranked.flatMap(({ name, p, code, text, index }) => {
    const atom = sample.atoms.find(([atom, probability]) => getAtomName(atom) === name && probability > p / 2)?.[0] ?? name;
    const row = h(
      "button",
      { class: "row", "data-intention": name, "aria-expanded": name === expandedIntention },
      renderTruncated(atom, code === "open" ? "open" : ""),
      renderBar(p, getColour(index), model.thresholds[index]),
      renderNumber(formatPercent(p)),
    );
    return [row, name === expandedIntention && h("p", { class: "reason" }, code === "open" ? "" : h("b", {}, "Not announced. "), text)];
  });
}

function renderForecast({ sample }) {
  const formatDelay = (t) => `${Math.max(t - sample.t, 0).toFixed(1)} s`;
  const steps = sample.ahead.map((step) => h("span", { class: "chip" }, `${formatAtom(step.action, step.args)} +${formatDelay(step.t)}`));
  return [
    h("p", { class: "dim" }, `The next action, in about ${formatDelay(sample.next_t)}`),
    ...sample.next.map(([name, p]) => h("div", { class: "row" }, renderTruncated(name), renderBar(p), renderNumber(formatPercent(p)))),
    h("p", { class: "dim" }, "The likeliest continuation"),
    h("div", {}, steps),
  ];
}

function renderPlans({ timeline: { model }, sample }) {
  return sample.plans.map(({ intention, steps }) => {
    const maxNext = Math.max(...steps.map((step) => step.next));
    const renderChip = ({ step, behind, next }) => {
      const state = next > 0 && next === maxNext ? "next" : behind >= 0.5 ? "behind" : "";
      const title = `done or passed ${formatPercent(behind)}, next ${formatPercent(next)}`;
      return h("span", { class: `chip ${state}`, title }, { next: "▸ ", behind: "✓ " }[state], step);
    };
    const p = sample.intentions.find(({ name }) => name === intention).p;
    const heading = h("p", {}, h("b", {}, intention), h("small", {}, ` ${formatPercent(p)} likely`));
    return h("div", { class: "item", style: { "--colour": getAtomColour(model, intention) } }, heading, steps.map(renderChip));
  });
}

function renderAssists({ sample }) {
  const getRank = ({ code }) => (code === "open" ? 0 : code === "intention" ? 2 : 1);
  return sample.assists.toSorted((a, b) => getRank(a) - getRank(b)).map((verdict) => {
    const reason = h("span", { class: ["open", "blocked", "dim"][getRank(verdict)] }, verdict.text);
    return h("p", { class: "item", title: verdict.rule }, h("b", {}, verdict.name), " ", reason);
  });
}

function renderFluents({ sample }) {
  const chips = sample.fluents.map(([atom, p]) => h("span", { class: "chip" }, atom, p < 0.995 && h("small", {}, ` ${formatPercent(p)}`)));
  return sample.omitted_fluent_count ? [...chips, h("small", {}, `and ${sample.omitted_fluent_count} more`)] : chips;
}

function renderRules({ sample }) {
  return sample.rules.map(([rule, value]) => h("div", { class: "row rule" }, h("code", {}, rule), renderNumber(value.toFixed(2))));
}

// By the id of the card's element.
export const PANELS = {
  intentions: renderIntentions,
  forecast: renderForecast,
  plans: renderPlans,
  assists: renderAssists,
  fluents: renderFluents,
  rules: renderRules,
};
