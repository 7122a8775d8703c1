// One entity: its fields with who set each, its conflicts, links and history.

import { api, encode, live } from "./api.js";
import { action, badge, empty, fill, h, table, time } from "./dom.js";
import { correct, unpin } from "./entities-correct.js";
import { entries, History } from "./entities-history.js";
import { PAGE, button, entityLink, muted, own, paged, part, section, value, writer } from "./entities-kit.js";
import { conversation } from "./threads.js";
import { withMessages } from "./threads-langgraph.js";

export async function renderEntity(root, entity, signal) {
  const history = new History(entity, signal);
  let now = await current(entity, history, signal);
  let until = null; // `until` is the last version shown, or null to follow the latest

  const head = part(async () => (now = await current(entity, history, signal)), heading, signal);
  const fields = paged((after) => fieldPage(now, history, after), (page) => fieldTable(page, entity, refresh), signal);
  const conflicts = part(() => lostWrites(now, history), (lost) => conflictTable(lost, entity, refresh), signal);
  const links = paged((after) => api("GET", `/v1/links/${encode(entity)}`, { query: { after, limit: PAGE }, signal }), linkTable, signal);
  const versions = part(() => history.window(until ?? now.version, until === null), past, signal);
  const linked = section("Links", links.node);
  const talk = h("div", { class: "stack" });
  const body = h("div", { class: "stack", hidden: true }, conflicts.node, talk, fields.node, linked, versions.node);
  const chat = part(async () => history.shown && { ...history.shown, ...(await withMessages(entity, now, history.shown.items, signal)) }, (shown) => {
    const messages = shown && conversation(entity, shown.items);
    const source = shown?.elsewhere && h("p", { class: "muted" }, "The latest messages, as stored, edited and removed ones included. All are in ", entityLink(shown.elsewhere));
    return messages && section("Conversation", messages, source || pager(shown, "messages"));
  }, signal);

  async function refresh() {
    await head.refresh();
    body.hidden = !now.version;
    if (body.hidden) return;
    if (now.erased) history.forget();
    await show(until); // first, since it holds most of the observations that the fields name
    linked.hidden = now.deleted;
    await Promise.all([fields.refresh(), conflicts.refresh(), now.deleted || links.refresh()]);
  }

  async function show(version) {
    until = version;
    await versions.refresh();
    await chat.refresh();
  }

  function heading(snapshot) {
    const [type] = entity.split("/");
    return [
      h("div", {}, h("a", { href: "#/entities" }, "Entities"), muted(" / "), h("a", { href: `#/entities?${new URLSearchParams({ type })}` }, type)),
      h("div", { class: "row" }, h("h1", {}, entity),
        snapshot.deleted && badge(snapshot.erased ? "erased" : "deleted", "bad"),
        snapshot.version > 0 && muted(`version ${snapshot.version}`, snapshot.updated_at && [", updated ", time(snapshot.updated_at)]),
        type === "run" && snapshot.version > 0 && h("a", { href: `#/runs/${encode(entity.slice("run/".length))}` }, "Open the transcript")),
      snapshot.detail && h("p", { class: "notice" }, snapshot.detail),
      !snapshot.version && empty("There is no such entity", "If it is written, it appears here at once."),
    ];
  }

  function pager({ after, last, following }, what) {
    if (after === 0 && following) return null;
    const later = last + PAGE < now.version ? last + PAGE : null;
    return h("div", { class: "row pager" },
      button("older", `Older ${what}`, () => show(after), { disabled: after === 0 }),
      muted(`Versions ${after + 1} to ${last}`),
      button("newer", `Newer ${what}`, () => show(later), { disabled: following }),
      !following && button("latest", "Latest", () => show(null)));
  }

  function past(shown) {
    return section("History", entries(entity, shown), pager(shown, "versions"));
  }

  function linkTable({ items }) {
    if (!items.length) return h("p", { class: "muted" }, "No links. ", h("code", {}, "substrate link"), " makes one, and so does a field that holds a $ref.");
    const end = (name) => (name === entity ? muted("this entity") : entityLink(name));
    return table(["From", "Relation", "To"], items.map((link) => [end(link.from), [link.relation, " ", link.automatic && badge("from a field")], end(link.to)]));
  }

  const jump = action("Go", async ({ version }) => {
    if (Number(version) > now.version) throw new Error(`The latest version is ${now.version}.`);
    await show(Number(version));
  }, { fields: h("label", {}, "Go to version", h("input", { name: "version", type: "number", min: 1, required: true })) });
  versions.node.after(jump);
  fill(talk, chat.node);
  fill(root, head.node, body);
  const update = async () => (await refresh(), (jump.hidden = !(now.version > PAGE)));
  await update();
  live({ entity }, update, signal);
}

/** The snapshot, or what stands for that of an entity that is unknown, deleted or erased. */
async function current(entity, history, signal) {
  try {
    return await api("GET", `/v1/entities/${encode(entity)}`, { signal });
  } catch (error) {
    if (error.status === 404) return { version: 0 };
    if (error.status !== 410) throw error;
    const version = await history.lastVersion();
    const last = await history.snapshot({ version });
    const erased = (await history.at(version)).erased;
    return { fields: {}, provenance: {}, pinned: [], conflicts: {}, ...last, version, deleted: true, erased, detail: error.message };
  }
}

async function fieldPage(snapshot, history, after = 0) {
  const names = [...new Set([...Object.keys(snapshot.fields), ...snapshot.pinned])];
  const items = await Promise.all(names.slice(after, after + PAGE).map(async (name) => ({
    name, held: own(snapshot.fields, name), pinned: snapshot.pinned.includes(name), by: await history.author(own(snapshot.provenance, name)),
  })));
  return { items, next: after + PAGE < names.length ? after + PAGE : null, deleted: snapshot.deleted };
}

const author = (by) => (by ? [writer(by), h("div", { class: "muted" }, `v${by.version} · `, time(by.recorded_at))] : muted("not known"));

function fieldTable({ items, deleted }, entity, done) {
  const rows = items.map(({ name, held, pinned, by }) => [
    [h("b", {}, name), " ", pinned && badge("pinned", "info")],
    h("div", { class: "value" }, value(held)),
    author(by),
    !deleted && h("div", { class: "row" },
      button(`correct ${name}`, "Correct", () => correct(entity, { name, held }, done), { class: "quiet", "aria-label": `Correct ${name}` }),
      pinned && button(`unpin ${name}`, "Unpin", () => unpin(entity, name, done), { class: "quiet", "aria-label": `Unpin ${name}` })),
  ]);
  return section("Fields",
    rows.length ? h("div", { class: "cards" }, table(["Field", "Value", "Set by", "Change"], rows)) : h("p", { class: "muted" }, "No fields."),
    !deleted && button("add", "Add a field", () => correct(entity, {}, done), { class: "quiet" }));
}

async function lostWrites(snapshot, history) {
  const all = Object.entries(snapshot.conflicts).flatMap(([name, writes]) => writes.map((lost) => ({ name, lost })));
  const items = await Promise.all(all.slice(0, PAGE).map(async ({ name, lost }) => ({
    name,
    held: name === "$deleted" ? snapshot.deleted : own(snapshot.fields, name),
    lost: lost.unset ? undefined : lost.value,
    id: lost.observation,
    by: await history.author(lost.observation),
  })));
  return { items, more: all.length - items.length, deleted: snapshot.deleted };
}

function conflictTable({ items, more, deleted }, entity, done) {
  if (!items.length) return null;
  const settle = ({ name, held, lost, id }) => {
    if (name === "$deleted") return muted("Delete or restore it again.");
    return !deleted && h("div", { class: "row" },
      button(`keep ${id} ${name}`, "Keep the winner", () => correct(entity, { name, held }, done), { class: "quiet" }),
      button(`take ${id} ${name}`, "Use the loser", () => correct(entity, { name, held, offer: lost }, done), { class: "quiet" }));
  };
  return section("Conflicts",
    h("p", { class: "notice" }, "These fields were written on two instances while they were apart. Any later write of a field settles it."),
    h("div", { class: "cards" }, table(["Field", "Won", "Lost", "Loser's writer", "Settle"],
      items.map((each) => [h("b", {}, each.name), [h("span", { class: "phone" }, "Won "), value(each.held)],
        [h("span", { class: "phone" }, "Lost "), value(each.lost)], author(each.by), settle(each)]))),
    more > 0 && h("p", { class: "muted" }, `${more} more appear as these are settled.`));
}
