// @ts-check
// Building elements. Text only ever enters the page as text nodes.

/** @typedef {Node | string | false | null | undefined} Child */

/** What the reader has unfolded, kept across updates. */
const unfolded = new Set();
/** How much of each long list the reader has asked for. @type {Map<string, number>} */
const lengths = new Map();

/** Spells out characters that would hide or reorder the text around them. @param {string} text */
export function printable(text) {
  const steering = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
  return text.replace(steering, (found) => `\\u{${found.charCodeAt(0).toString(16)}}`);
}

/** @param {(Child | Child[])[]} children @returns {(Node | string)[]} */
function present(children) {
  return children.flat().filter((child) => !!child).map((child) => (child instanceof Node ? child : printable(`${child}`)));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} classes @param {...(Child | Child[])} children
 */
export function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  for (const child of present(children)) element.append(child);
  return element;
}

/** @param {string} id */
export function region(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** Whether one can be made the other by its class, title and children alone. @param {Element} old @param {Element} fresh */
function isSameThing(old, fresh) {
  const names = [...old.getAttributeNames(), ...fresh.getAttributeNames()].filter((name) => !["class", "title"].includes(name));
  return old.tagName === fresh.tagName && names.every((name) => old.getAttribute(name) === fresh.getAttribute(name));
}

/** Touches only what differs, so that selections and scrolled diffs outlast an update. @param {Node} old @param {Node} fresh */
function patch(old, fresh) {
  const [had, wanted] = [[...old.childNodes], [...fresh.childNodes]];
  had.slice(wanted.length).forEach((child) => child.remove());
  wanted.forEach((child, position) => {
    const before = had[position];
    if (!before) return void old.appendChild(child);
    if (before.isEqualNode(child)) return;
    if (!(before instanceof HTMLElement && child instanceof HTMLElement && isSameThing(before, child))) {
      return before.replaceWith(child);
    }
    before.className = child.className;
    if (before.title !== child.title) before.title = child.title;
    patch(before, child);
  });
}

/** Sets a region's content, and keeps the keyboard's place. @param {string} id @param {...(Child | Child[])} children */
export function fill(id, ...children) {
  const focused = document.activeElement instanceof HTMLElement && document.activeElement.dataset.key;
  patch(region(id), make("div", "", ...children));
  /** @type {HTMLElement | null} */
  const successor = focused ? region(id).querySelector(`[data-key="${CSS.escape(focused)}"]`) : null;
  successor?.focus({ preventScroll: true });
}

export function redraw() {
  dispatchEvent(new Event("redraw"));
}

/**
 * A button may outlast the data that it was drawn from, so its key must say all that it does.
 * @param {string} key @param {string} classes @param {() => void} act @param {...Child} children
 */
export function button(key, classes, act, ...children) {
  const element = make("button", classes, ...children);
  element.dataset.key = key;
  element.addEventListener("click", act);
  return element;
}

/** @param {string} title @param {string | number} aside @param {...(Child | Child[])} children */
export function section(title, aside, ...children) {
  return make("section", "", make("h2", "", title, make("span", "quiet", `${aside}`)), ...children);
}

/** Its content is built only while it is open. @param {string} key @param {string} label @param {() => Child} content */
export function fold(key, label, content) {
  const summary = make("summary", "", label);
  summary.dataset.key = key;
  const element = make("details", "", summary, unfolded.has(key) && content());
  element.dataset.fold = key;
  element.open = unfolded.has(key);
  element.addEventListener("toggle", () => {
    if (element.open === unfolded.has(key)) return;
    unfolded[element.open ? "add" : "delete"](key);
    redraw();
  });
  return element;
}

/**
 * Draws the first of many items, and a button for more.
 * @template Item
 * @param {string} key @param {Item[]} items @param {number} first @param {(item: Item) => Child} draw
 */
export function list(key, items, first, draw) {
  const length = lengths.get(key) ?? first;
  const extend = () => {
    lengths.set(key, 2 * (lengths.get(key) ?? first));
    redraw();
  };
  const rest = items.length - length;
  const more = rest > 0 && button(`more ${key}`, "more", extend, `Show more (${number(rest)} left)`);
  return make("div", `list ${key}`, items.slice(0, length).map(draw), more);
}

/** A message, with what it has in backticks set as code. @param {string} text */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, position) => (position % 2 ? make("code", "", part) : part));
}

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en");
}

/** @param {number} value @param {string} noun */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {string} revision */
export function commit(revision) {
  return Object.assign(make("code", "", revision.slice(0, 8)), { title: revision });
}
