// The tree of forks and children that a run belongs to.

import { api, encode } from "./api.js";
import { h, refill } from "./dom.js";
import { idOf, runLink, status } from "./words.js";

const MOST_RUNS = 60;
const MOST_ANCESTORS = 20;
const MOST_FORKS = 1000;

const sourceOf = ({ fields }) => fields.parent ?? fields.forked_from?.run;

export function family(id, signal) {
  const node = h("section", { class: "card" });
  let members = new Set();
  const get = (name) => api("GET", `/v1/entities/${encode(`run/${name}`)}`, { signal });
  const list = (where, limit) => api("GET", "/v1/entities", { query: { type: "run", where, order: "-$updated", limit }, signal });

  async function ancestors() {
    const line = [await get(id)];
    while (sourceOf(line[0]) && line.length < MOST_ANCESTORS) {
      try {
        line.unshift(await get(sourceOf(line[0])));
      } catch (error) {
        if (![403, 404, 410].includes(error.status)) throw error;
        break;
      }
    }
    return line;
  }

  async function update() {
    const [line, forks] = await Promise.all([ancestors(), list({ forked_from: { $ne: null } }, MOST_FORKS)]);
    const found = new Map(line.map((run) => [idOf(run.entity), run]));
    let cut = Boolean(forks.next);
    for (let level = [...found.keys()]; level.length; ) {
      const children = await list({ parent: { $in: level } }, MOST_RUNS);
      const below = [...children.items, ...forks.items.filter((run) => level.includes(sourceOf(run)))];
      const fresh = below.filter((run) => !found.has(idOf(run.entity)));
      const kept = fresh.slice(0, MOST_RUNS - found.size);
      cut ||= Boolean(children.next) || kept.length < fresh.length;
      for (const run of kept) found.set(idOf(run.entity), run);
      level = kept.map((run) => idOf(run.entity));
    }
    members = new Set(found.keys());

    function branch(run) {
      const [name, { parent, forked_from }] = [idOf(run.entity), run.fields];
      found.delete(name);
      const below = [...found.values()].filter((each) => sourceOf(each) === name).sort((a, b) => a.entity.localeCompare(b.entity));
      const how = parent ? "child" : forked_from && `fork at turn ${forked_from.turn}`;
      return h("li", {},
        h("div", { class: "row" }, name === id ? h("strong", {}, name) : runLink(name), status(run.fields), h("span", { class: "muted" }, how)),
        below.length > 0 && h("ul", {}, below.map(branch)));
    }
    refill(node, h("h2", {}, "Forks and children"),
      members.size > 1 ? h("ul", { class: "tree" }, branch(line[0])) : h("p", { class: "muted" }, "None. You can fork from any turn."),
      cut && h("p", { class: "muted" }, "There may be more than are shown."));
  }

  function concerns({ data }) {
    const related = members.has(data.entity_id) || members.has(sourceOf({ fields: data.fields ?? {} }));
    return data.entity_type === "run" && related && (data.op === "fork" || data.changed.includes("status"));
  }
  return { node, update, concerns };
}
