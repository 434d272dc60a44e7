// Formatting of numbers, times and names, and searches by time.

const COLOURS = ["#3f7fe8", "#ee7f2d", "#27a567", "#dd4b5a", "#9a68dc", "#17a5b8", "#d660b0", "#b39a12", "#a06d4b", "#7b8aa5"];
const MIN_UNIX_TIME = 1e9; // a later time is shown as a time of day

export const getColour = (index) => COLOURS[Math.max(index, 0) % COLOURS.length];
export const getAtomName = (atom) => atom.split("(")[0];
export const formatAtom = (name, args) => (args.length ? `${name}(${args.join(",")})` : name);
export const formatPercent = (p) => `${Math.round(100 * p)}%`;
export const getAtomColour = (model, atom) => getColour(model.latent_types.indexOf(getAtomName(atom)));

export function formatTime(t, digits = 1) {
  if (t < MIN_UNIX_TIME) return `${+t.toFixed(digits)}\u00a0s`;
  return new Date(1000 * t).toLocaleTimeString([], { hour12: false });
}

// The number of `items` with a time of at most `t`. They must be sorted by time.
export function countUntil(items, t, getTime = (item) => item[0]) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (getTime(items[middle]) <= t) low = middle + 1;
    else high = middle;
  }
  return low;
}

// The items in the range `from`..`to`, plus one on each side.
export const sliceRange = (items, from, to) => items.slice(Math.max(countUntil(items, from) - 1, 0), countUntil(items, to) + 1);
