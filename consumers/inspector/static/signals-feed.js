// The feed: the latest events as they happen, or a page of them after a position.

import { api, live, session } from "./api.js";
import { badge, empty, field, fill, h, table, time } from "./dom.js";
import { button, entityLink, filters, glimpse, muted, paged, part, writer } from "./entities-kit.js";

const SHOWN = 100;
const LOOK_BACK = 1000; // positions, when a scope may leave most of them out
const TONES = new Map([["created", "good"], ["corrected", "info"], ["deleted", "bad"], ["erased", "bad"], ["forked", "info"]]);

export async function renderFeed(root, query, signal) {
  const given = query.get("scope") ?? "";
  const scope = given.includes("/") ? { entity: given } : { type: given.split(/[\s,]+/) };
  const read = (after, limit) => api("GET", "/v1/events", { query: { ...scope, after, limit }, signal });
  const form = filters("#/signals", "Show",
    field("Types, or one entity", "scope", { value: given, placeholder: "everything", autocapitalize: "off" }),
    h("label", {}, "After position", h("input", { name: "after", type: "number", min: 0, value: query.get("after"), placeholder: "latest" })));
  fill(root, form);
  await (query.has("after") ? past(root, read, query.get("after"), signal) : latest(root, read, scope, given, signal));
}

async function past(root, read, start, signal) {
  const list = paged(async (after = start) => {
    const { items, next } = await read(after, SHOWN);
    return { items, next: items.length && next < session.position ? next : null };
  }, ({ items }) => (items.length ? rows(items) : empty("No events after this position", "Clear the position to follow the latest.")), signal);
  root.append(list.node);
  await list.refresh();
}

async function latest(root, read, scope, narrowed, signal) {
  const start = Math.max(0, session.position - (narrowed ? LOOK_BACK : SHOWN));
  const first = await read(start, LOOK_BACK);
  let events = first.items.slice(-SHOWN), paused = false, missed = 0;
  const list = part(async () => events, (shown) => (shown.length ? rows(shown.toReversed()) : quiet(start)), signal);
  const state = h("span", { class: "muted" });
  const toggle = button("pause", "Pause", () => ((paused = !paused), (missed = 0), update()));
  function update() {
    fill(toggle, paused ? "Resume" : "Pause");
    fill(state, paused ? `Paused. ${missed.toLocaleString()} new since.` : `Newest first, up to ${SHOWN}.`);
    return paused || list.refresh();
  }
  root.append(h("div", { class: "row" }, toggle, state), list.node);
  await update();
  live({ ...scope, after: first.next }, (batch) => {
    const erased = new Set(batch.filter(({ data }) => data.op === "erase").map(({ data }) => data.entity));
    const blanked = (event) => (erased.has(event.subject) ? { ...event, data: { ...event.data, fields: {}, changed: [], link: null, kind: null } } : event);
    events = [...events, ...batch].slice(-SHOWN).map(blanked);
    missed += batch.length;
    return update();
  }, signal);
}

function quiet(start) {
  return empty(start ? `No events after position ${start}` : "No events yet", "Every write appears here as it happens. Try:",
    h("code", {}, "substrate observe task/42 status=open"));
}

function rows(events) {
  return h("div", { class: "cards" }, table(["Position", "Event", "Entity", "Changed", "Writer", "Time"], events.map(({ type, time: at, data }) => {
    const what = data.link ? `${data.op}ed` : type.split(".").at(-1);
    return [
      String(data.position),
      [badge(what, TONES.get(what)), data.kind && [" ", h("code", {}, data.kind)]],
      [entityLink(data.entity), muted(` v${data.version}`)],
      changed(data),
      writer(data),
      time(at),
    ];
  })));
}

function changed({ link, omitted, fields, changed: names }) {
  if (link) return [`${link.relation} → `, entityLink(link.to)];
  return !fields ? h("span", { class: "glimpse" }, names.slice(0, 6).join(" · ")) : glimpse(fields, names, omitted);
}
