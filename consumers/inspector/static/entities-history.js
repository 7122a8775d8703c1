// An entity's history, read a window at a time, with what each observation changed.

import { api, encode } from "./api.js";
import { badge, h, json, time } from "./dom.js";
import { PAGE, entityLink, folded, muted, own, value, writer } from "./entities-kit.js";

const REMEMBERED = 2000;
const TONES = new Map([["correct", "info"], ["delete", "bad"], ["erase", "bad"], ["restore", "good"], ["fork", "info"]]);

export class History {
  #authors = new Map();
  shown = null; // the window that was read last

  constructor(entity, signal) {
    this.path = encode(entity);
    this.signal = signal;
  }

  async after(after, limit) {
    return (await api("GET", `/v1/history/${this.path}`, { query: { after, limit }, signal: this.signal })).items;
  }

  async at(version) {
    return (await this.after(version - 1, 1))[0];
  }

  /** A past snapshot, or null if it is erased or has not arrived. */
  async snapshot(query) {
    try {
      return await api("GET", `/v1/entities/${this.path}`, { query, signal: this.signal });
    } catch (error) {
      if (error.status === 404 || error.status === 410) return null;
      throw error;
    }
  }

  /** A deleted entity has no snapshot to tell its version, so the end of its history is found by halving. */
  async lastVersion() {
    let low = 1, high = 2;
    while (await this.at(high)) [low, high] = [high, high * 2];
    while (high - low > 1) {
      const middle = Math.floor((low + high) / 2);
      if (await this.at(middle)) low = middle;
      else high = middle;
    }
    return low;
  }

  /** The versions up to `last`, and the fields as they stood before those. */
  async window(last, following) {
    const after = Math.max(0, last - PAGE);
    const items = [];
    for (let from = after; from < last; ) { // a page of large bodies ends early
      const page = await this.after(from, last - from);
      items.push(...page.filter((each) => each.version <= last));
      from = page.at(-1)?.version ?? last;
    }
    for (const each of items) this.#remember(each.id, brief(each));
    const before = after ? (await this.snapshot({ version: after }))?.fields ?? null : {};
    return (this.shown = { items, before, after, last, following });
  }

  /** Who wrote the observation with this id, and when. */
  async author(id) {
    if (!id) return null;
    if (!this.#authors.has(id)) {
      const found = this.snapshot({ observation: id }).then((snapshot) => snapshot && this.at(snapshot.version));
      this.#remember(id, found.then((observation) => (observation?.id === id ? brief(observation) : null)));
      found.catch(() => this.#authors.delete(id));
    }
    return this.#authors.get(id);
  }

  forget() {
    this.#authors.clear();
  }

  #remember(id, author) {
    if (this.#authors.size >= REMEMBERED) this.forget();
    this.#authors.set(id, author);
  }
}

const brief = ({ writer, stated_name, version, recorded_at }) => ({ writer, stated_name, version, recorded_at });

/** A window's observations, newest first. */
export function entries(entity, { items, before }) {
  const fields = new Map(Object.entries(before ?? {}));
  const nodes = items.map((observation) => {
    const changes = observation.changed.map((name) => ({ name, was: fields.get(name), is: own(observation.fields, name) }));
    for (const { name, is } of changes) fields.set(name, is);
    // A fork states all its fields again.
    return entry(entity, observation, changes.filter(({ was, is }) => observation.op !== "fork" || JSON.stringify(was) !== JSON.stringify(is)));
  });
  return h("ol", { class: "history" }, nodes.reverse());
}

function entry(entity, observation, changes) {
  const { id, op, kind, link, from, shadowed, body, erased } = observation;
  const pins = op === "correct" ? [...Object.keys(observation.fields), ...observation.unset] : op === "unpin" ? observation.unset : [];
  return h("li", {},
    h("div", { class: "row" }, h("b", {}, `v${observation.version}`), badge(op, TONES.get(op)), kind && h("code", {}, kind),
      writer(observation), muted(time(observation.recorded_at)), erased && badge("erased", "bad"),
      observation.entity !== entity && muted("inherited from ", entityLink(observation.entity))),
    from && h("div", {}, "Forked from ", entityLink(from.entity), from.version && ` at v${from.version}`),
    link && h("div", {}, op === "unlink" && "No longer ", `${link.relation} → `, entityLink(link.to)),
    !erased && changes.slice(0, PAGE).map(difference),
    changes.length > PAGE && muted(`${changes.length - PAGE} more fields are in the raw observation.`),
    pins.length > 0 && h("div", { class: "muted" }, `${op === "unpin" ? "Unpinned" : "Pinned"} ${pins.join(", ")}`),
    shadowed.slice(0, PAGE).map((name) => h("div", { class: "change" }, h("b", {}, name),
      h("div", { class: "row" }, value(own(observation.fields, name)), badge("not applied: pinned", "warn")))),
    h("div", { class: "row folds" },
      body !== null && folded(`body ${id}`, "Body", () => json(body)),
      folded(`raw ${id}`, "Raw", () => json(observation))));
}

function difference({ name, was, is }) {
  return h("div", { class: "change" }, h("b", {}, name), h("div", { class: "row" },
    was !== undefined && [h("del", {}, value(was)), muted("→")],
    is === undefined ? muted("unset") : h("ins", {}, value(is))));
}
