// The Entities view: finding entities, and one entity's page.

import { api, live } from "./api.js";
import { badge, empty, field, fill, h, table, time } from "./dom.js";
import { PAGE, entityLink, filters, glimpse, paged } from "./entities-kit.js";
import { renderEntity } from "./entities-one.js";

const BEHIND_MS = 1000;
const REST = 4; // a list that is slow to read is read again less often: this many times as long as it took

export async function render(root, path, query, signal) {
  const entity = decodeURIComponent(path.replace(/^\/entities\/?/, ""));
  return entity ? renderEntity(root, entity, signal) : renderList(root, query, signal);
}

async function renderList(root, query, signal) {
  const wanted = { q: query.get("q"), type: query.get("type"), conflicts: query.has("conflicts") };
  let again;
  async function load(after) {
    const page = await find(wanted, after, signal);
    // Indexing sends no event, so a search that is behind has to ask again.
    clearTimeout(again);
    if (page.behind) again = setTimeout(() => signal.aborted || list.refresh(), BEHIND_MS);
    return page;
  }
  const list = paged(load, (page) => [
    page.behind && h("p", { class: "notice", role: "status" }, "Recent changes are still being indexed, so matches may be missing. This list fills in by itself."),
    page.items.length ? rows(page.items) : !page.behind && nothing(wanted, page),
  ], signal);
  const chip = (label, search) =>
    h("a", { href: `#/entities${search && "?"}${search}`, "aria-current": String(query) === search && "true" }, label);
  fill(root,
    h("div", { class: "row spread" }, h("h1", {}, "Entities"),
      h("nav", { class: "row chips", "aria-label": "Kinds of entity" },
        chip("All", ""), chip("Threads", "type=thread"), chip("Conflicts", "conflicts=true"))),
    filters("#/entities", "Search",
      field("Words, or an entity's name", "q", { type: "search", value: wanted.q }),
      h("label", {}, "Type", h("input", { name: "type", value: wanted.type, placeholder: "any", autocapitalize: "off" }))),
    list.node);
  await list.refresh();
  live({}, async () => {
    const began = performance.now();
    await list.refresh();
    await new Promise((done) => setTimeout(done, REST * (performance.now() - began)));
  }, signal);
}

async function find({ q, type, conflicts }, after, signal) {
  const query = { type, after, limit: PAGE };
  if (!q) return api("GET", "/v1/entities", { query: { ...query, order: "-$updated", conflicts: conflicts || null }, signal });
  return api("GET", "/v1/search", { query: { ...query, q }, signal }).then(async (page) => {
    // Search reads ids and values, and passes over what is deleted, so a whole name is looked up too.
    const named = after == null && /^\w+\/./.test(q) && (await byName(q, signal));
    return named ? { ...page, items: [named, ...page.items.filter((each) => each.entity !== named.entity)] } : page;
  });
}

async function byName(name, signal) {
  try {
    return await api("GET", `/v1/entities/${encodeURIComponent(name)}`, { signal });
  } catch (error) {
    if (error.status === 410) return { entity: name, deleted: true, fields: {}, conflicts: {} };
    if (![403, 404, 422].includes(error.status)) throw error;
  }
}

function rows(snapshots) {
  return h("div", { class: "cards" }, table(["Entity", "Fields", "Version", "Updated"], snapshots.map((each) => [
    [entityLink(each.entity), " ", Object.keys(each.conflicts).length > 0 && badge("conflict", "warn"), each.deleted && badge("deleted", "bad")],
    glimpse(each.fields),
    each.version && `v${each.version}`,
    each.updated_at && time(each.updated_at),
  ])));
}

function nothing({ q, type, conflicts }, page) {
  if (page.number > 1) return empty("No more entities", "Go back to the previous page.");
  if (q) return empty("Nothing matches", "Search needs every word, in an id or a field's value. It does not read bodies or field names.");
  if (conflicts) return empty("No conflicts", "When two instances write one field while apart, the entity is listed here after they sync.");
  if (type === "thread") return empty("No threads yet", "A thread is an entity thread/<id> with participants. Its messages read here as a conversation.");
  if (type) return empty(`No entities of type ${type}`, h("a", { href: "#/entities" }, "Show every type"));
  return empty("No entities yet", "Write one, and it appears here at once:", h("code", {}, "substrate observe task/42 status=open"));
}
