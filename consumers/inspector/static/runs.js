// The list of runs, the latest change first.

import { api, live } from "./api.js";
import { empty, h, refill, table, time } from "./dom.js";
import { renderRun } from "./run.js";
import { cost, withUnconfirmed } from "./spend.js";
import { TONES, chips, idOf, number, runLink, spaced, status } from "./words.js";

const PAGE = 50;

export async function render(root, path, query, signal) {
  const id = decodeURIComponent(path.slice("/runs/".length));
  if (id) return renderRun(root, id, query, signal);
  const wanted = query.get("status") ?? "";
  const list = h("div", { class: "stack" });
  const filters = ["", ...TONES.keys()].map((name) => [spaced(name || "all"), `#/runs?status=${name}`, name === wanted]);
  root.append(h("h1", {}, "Runs"), chips("Status", filters), list);

  async function draw() {
    const where = wanted && { status: wanted };
    const asked = { type: "run", where, order: "-$updated", after: query.get("after"), limit: PAGE };
    const { items, next } = await api("GET", "/v1/entities", { query: asked, signal });
    await Promise.all(items.map((item) => withUnconfirmed(item, signal)));
    const headings = ["Run", "Status", "Agent", "Turns", "Tokens", "Cost", "Changed"];
    const older = next && h("p", {}, h("a", { href: `#/runs?${new URLSearchParams({ status: wanted, after: next })}` }, "Older runs"));
    refill(list, items.length ? table(headings, items.map(row)) : nothing(wanted), older);
  }
  await draw();
  live({ type: "run" }, draw, signal);
}

function row({ entity, fields, updated_at }) {
  const why = fields.status === "queued" ? "no worker has taken it" : fields.reason !== "completed" && fields.reason;
  return [
    runLink(idOf(entity)),
    [status(fields), " ", why && h("span", { class: "muted" }, spaced(why))],
    fields.agent, number(fields.turns), number(fields.tokens), cost(fields), time(updated_at),
  ];
}

function nothing(wanted) {
  if (wanted) return empty(`No run has the status “${spaced(wanted)}”`, h("a", { href: "#/runs" }, "Show all runs"));
  return empty("No runs yet",
    ["Start one on this store, and it appears here: ", h("code", {}, 'substrate run start AGENT "REQUEST" --agents agents.py')],
    ["For a tour that needs no key, try ", h("code", {}, "substrate demo"), "."],
    ["What other frameworks and programs have written is under ", h("a", { href: "#/entities" }, "Entities"), "."]);
}
