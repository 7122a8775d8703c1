// What the Entities and Signals views share: names, values, paging, and parts that redraw without losing the reader's place.

import { encode } from "./api.js";
import { badge, fill, h, json, long, problem } from "./dom.js";

export const PAGE = 50;
const INLINE_CHARACTERS = 120;

await new Promise((done) => {
  document.head.append(h("link", { rel: "stylesheet", href: new URL("entities.css", import.meta.url), onload: done, onerror: done }));
});

export const entityHref = (entity) => `#/entities/${encode(entity)}`;
export const entityLink = (entity) => h("a", { href: entityHref(entity), class: "name" }, entity);
export const muted = (...children) => h("span", { class: "muted" }, children);
export const section = (title, ...children) => h("section", { class: "part", "aria-label": title }, h("h2", {}, title), children);
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** A field's value. Any name is a field's, `constructor` too. */
export const own = (fields, name) => (Object.hasOwn(fields, name) ? fields[name] : undefined);

/** A value as JSON, so that "1" and 1 differ. A `$ref` is a link, and text with line breaks keeps them. */
export function value(given) {
  if (given === undefined) return muted("not set");
  if (isRef(given)) return entityLink(given.$ref);
  if (typeof given === "string" && (given.includes("\n") || given.length > INLINE_CHARACTERS)) return long("div", { class: "text" }, given);
  const text = JSON.stringify(given);
  return text.length <= INLINE_CHARACTERS ? h("code", {}, text) : json(given);
}

const isRef = (given) => typeof given?.$ref === "string" && /^\w+\/./.test(given.$ref) && Object.keys(given).length === 1;

/** A few fields on one line. */
export function glimpse(fields, names = Object.keys(fields), omitted = []) {
  const parts = names.slice(0, 6).map((name) => {
    const held = own(fields, name);
    const absent = omitted.includes(name) ? "too large to show" : "unset";
    return `${clip(name, 40)}: ${held === undefined ? absent : clip(JSON.stringify(held), 60)}`;
  });
  return h("span", { class: "glimpse" }, clip(parts.join(" · "), 160), names.length > 6 && ` · ${names.length - 6} more`);
}

/** Who wrote something, with what the store knows of that claim. */
export function writer({ writer: { id, tier, origin }, stated_name: stated }) {
  return h("span", { class: "writer" }, h("b", {}, id), " ", tier !== id && badge(tier, tier === "guest" ? "warn" : ""),
    origin && h("span", { class: "muted", title: origin }, ` at ${clip(origin, 8)}`), stated && muted(` says it acts for ${stated}`));
}

/** A disclosure whose content is built when it is first opened. */
export function folded(key, label, build) {
  const ontoggle = () => node.children.length === 1 && node.append(build());
  const node = h("details", { "data-key": key, ontoggle }, h("summary", { "data-key": `${key} summary` }, label));
  return node;
}

export const button = (key, label, onclick, attrs) => h("button", { type: "button", "data-key": key, onclick, ...attrs }, label);

/**
 * A part of the page that shows what `load` gives. `refresh` never runs twice at once, leaves the part alone if nothing
 * changed, and keeps the focus and the open disclosures. Nothing that is typed into belongs inside.
 */
export function part(load, build, signal) {
  const node = h("div", { class: "stack" });
  let shown, queue = Promise.resolve();
  async function draw() {
    try {
      const data = await load();
      const text = JSON.stringify(data);
      if (text !== shown) swap(node, build(data));
      shown = text;
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === undefined) throw error;
      if (error.status === 0 && shown) return; // the header says so, and what was read still stands
      shown = undefined;
      fill(node, problem(error), button("again", "Try again", refresh));
    }
  }
  const refresh = () => (queue = queue.then(draw, draw));
  return { node, refresh };
}

function swap(node, children) {
  const keyOf = (each) => each.dataset.key ?? each.getAttribute("href");
  const keyed = () => [...node.querySelectorAll("[data-key], a")];
  const focus = node.contains(document.activeElement) && keyOf(document.activeElement);
  const open = new Set(keyed().filter((each) => each.open).map(keyOf));
  fill(node, children);
  for (const each of keyed()) if (open.has(keyOf(each))) each.open = true;
  if (!focus) return;
  const usable = keyed().filter((each) => !each.disabled);
  (usable.find((each) => keyOf(each) === focus) ?? usable.find((each) => each.closest(".pager")))?.focus({ preventScroll: true });
}

/** A `part` that shows one page of a list at a time. `load` takes `after`, and `build` the page. */
export function paged(load, build, signal) {
  const trail = [];
  const turn = (move) => () => (move(), list.refresh());
  const list = part(async () => ({ ...(await load(trail.at(-1))), number: trail.length + 1 }), (page) => [
    build(page),
    (page.next != null || page.number > 1) && h("div", { class: "row pager" },
      button("previous", "Previous", turn(() => trail.splice(page.number - 2)), { disabled: page.number === 1 }),
      muted(`Page ${page.number}`),
      button("next", "Next", turn(() => (trail[page.number - 1] = page.next)), { disabled: page.next == null })),
  ], signal);
  return list;
}

/** A form that puts its values into the address, so that a search can be linked to and gone back to. */
export function filters(base, label, ...fields) {
  function onsubmit(event) {
    event.preventDefault();
    const given = [...new FormData(event.target)].map(([name, text]) => [name, text.trim()]).filter(([, text]) => text);
    location.hash = given.length ? `${base}?${new URLSearchParams(given)}` : base;
  }
  return h("form", { class: "action", role: "search", onsubmit }, fields, h("button", { class: "primary" }, label));
}
