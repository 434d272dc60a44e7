// All user text enters the page through `h`, as a text node and never as markup.

export const $ = (selector) => document.querySelector(selector);

export function h(tag, { style = {}, ...attributes }, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

// Updates the existing elements in place, which preserves clicks in progress, focus and scroll position.
export function patchChildren(parent, children) {
  children = children.flat().filter(Boolean);
  children.forEach((desired, index) => {
    const existing = parent.childNodes[index];
    if (!existing) parent.append(desired);
    else if (existing.nodeName !== desired.nodeName) existing.replaceWith(desired);
    else if (!existing.isEqualNode(desired)) patchNode(existing, desired);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function patchNode(existing, desired) {
  if (existing.nodeType === Node.TEXT_NODE) return void (existing.data = desired.data);
  for (const name of existing.getAttributeNames()) if (!desired.hasAttribute(name)) existing.removeAttribute(name);
  for (const { name, value } of desired.attributes) {
    if (name === "style") existing.style.cssText = desired.style.cssText; // the Content Security Policy forbids the attribute
    else existing.setAttribute(name, value);
  }
  patchChildren(existing, [...desired.childNodes]);
}

export function onClick(parent, key, handler) {
  parent.addEventListener("click", ({ target }) => {
    const found = target.closest(`[data-${key}]`);
    if (found) handler(found.dataset[key]);
  });
}

export function renderBar(p, colour, threshold) {
  const toCssPercent = (fraction) => `${(100 * Math.min(fraction, 1)).toFixed(1)}%`;
  const filled = h("i", { style: { "--p": toCssPercent(p), "--colour": colour ?? "var(--accent)" } });
  return h("span", { class: "bar" }, filled, threshold && h("u", { style: { "--p": toCssPercent(threshold) } }));
}
