// The list of runs, the latest change first.

import { api, encode, live } from "./api.js";
import { empty, h, refill, table, time } from "./dom.js";
import { renderRun } from "./run.js";
import { cost, withUnconfirmed } from "./spend.js";
import { TONES, chips, idOf, number, runLink, spaced, status } from "./words.js";

export async function render(root, path, query, signal) {
  const id = decodeURIComponent(path.slice("/runs/".length));
  if (id) return renderRun(root, id, query, signal);
  const wanted = query.get("status") ?? "";
  const list = h("div", { class: "stack" });
  const filters = ["", ...TONES.keys()].map((name) => [spaced(name || "all"), `#/runs?status=${name}`, name === wanted]);
  root.append(h("h1", {}, "Runs"), chips("Status", filters), list);

  async function draw() {
    const asked = { status: wanted, after: query.get("after") };
    const { items, strays, next } = await api("GET", "/inspector/listing", { query: asked, signal });
    await Promise.all(items.map((item) => withUnconfirmed(item, signal)));
    const headings = ["Run", "Status", "Agent", "Turns", "Tokens", "Cost", "Changed"];
    const older = next && h("p", {}, h("a", { href: `#/runs?${new URLSearchParams({ status: wanted, after: next })}` }, "Older runs"));
    refill(list, items.length ? table(headings, items.map(row)) : !next && nothing(wanted), passedOver(strays), older);
  }
  await draw();
  live({ type: "run" }, draw, signal);
}

function row({ entity, fields, updated_at }) {
  const reason = fields.reason && fields.reason !== "completed" && spaced(fields.reason);
  const why = fields.status === "queued" ? "no worker has taken it" : fields.status === "running" ? fields.detail : reason;
  return [
    runLink(idOf(entity)),
    [status(fields), " ", why && h("span", { class: "muted" }, why)],
    fields.agent, number(fields.turns), number(fields.tokens), cost(fields), time(updated_at),
  ];
}

function passedOver(strays) {
  const link = (name) => [" ", h("a", { href: `#/entities/${encode(name)}` }, name)];
  return strays.length > 0 && h("p", { class: "muted" }, "Not written by the harness, and passed over:", strays.map(link));
}

function nothing(wanted) {
  if (wanted) return empty(`No run has the status “${spaced(wanted)}”`, h("a", { href: "#/runs" }, "Show all runs"));
  return empty("No runs yet",
    ["Start one on this store, and it appears here: ", h("code", {}, 'substrate run start AGENT "REQUEST" --agents agents.py')],
    ["For a tour that needs no key, try ", h("code", {}, "substrate demo"), "."],
    ["What other frameworks and programs have written is under ", h("a", { href: "#/entities" }, "Entities"), "."]);
}
