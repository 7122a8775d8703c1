// One run: where it stands, what it has used, what it needs from a person, and what it did.

import { api, encode, live } from "./api.js";
import { showCheckpoint, showFork } from "./branching.js";
import { charts } from "./chart.js";
import { decisions } from "./decisions.js";
import { action, empty, field, fill, h, problem, refill, time } from "./dom.js";
import { family } from "./family.js";
import { unconfirmed, withUnconfirmed } from "./spend.js";
import { transcript } from "./transcript.js";
import { dollars, number, runHref, spaced, status } from "./words.js";

const OVER = ["succeeded", "failed", "stopped"];

export async function renderRun(root, id, query, signal) {
  const entity = `run/${id}`;
  const read = async () => withUnconfirmed(await api("GET", `/v1/entities/${encode(entity)}`, { signal }), signal);
  let run = await read();
  document.title = `${id} · Substrate`;
  if (typeof run.fields.settled !== "number" || !run.fields.limits) {
    const link = h("a", { href: `#/entities/${encode(entity)}` }, "Show it as an entity");
    return root.append(empty(`${entity} was not written by the harness`, link));
  }

  const [standing, notice, usage] = [h("div", { class: "row" }), h("div"), h("div", { class: "tiles" })];
  const needs = h("div", { class: "stack", hidden: true });
  const stop = action("Stop", () => api("POST", "/inspector/stop", { body: { run: id } }),
    { tone: "danger", confirm: `Stop ${id}? A call under way finishes first.` });
  const [steps, graphs, tree] = [transcript(id, query, signal), charts(entity, signal), family(id, signal)];
  root.append(
    h("div", { class: "row spread" },
      h("div", { class: "row" }, h("h1", {}, id), standing),
      h("div", { class: "row" }, download(id, "markdown", "Download audit"), download(id, "json", "As JSON"), stop)),
    notice, usage, needs,
    h("div", { class: "columns" }, steps.node, h("aside", { class: "stack" }, graphs.node, tree.node, turns(id))));

  let asked;
  async function draw(decided) {
    const { fields } = run;
    const needed = fields.status === "needs_review" || fields.reason === "approval";
    fill(standing, status(fields), h("span", { class: "muted" }, fields.agent, " · changed ", time(run.updated_at)));
    stop.hidden = OVER.includes(fields.status) || Boolean(fields.stop);
    refill(notice, explanation(fields));
    notice.hidden = !notice.firstChild;
    fill(usage, tiles(fields));
    async function ask() {
      if (needed && (decided || asked !== run.version)) fill(needs, await decisions(id, signal));
      asked = run.version;
      needs.hidden = !needed;
    }
    await Promise.all([steps.update(run), graphs.update(run), ask()]);
  }
  await Promise.all([draw(), tree.update()]);

  live({ type: ["run", "approval"] }, async (events) => {
    const decided = events.some((event) => event.subject.startsWith(`approval/${id}/`));
    if (decided || events.some((event) => event.subject === entity)) {
      try {
        run = await read();
      } catch (error) {
        if (error.status !== 410) throw error;
        fill(notice, problem(error)).hidden = false;
        return;
      }
      await draw(decided);
    }
    if (events.some(tree.concerns)) await tree.update();
  }, signal);
}

function explanation(fields) {
  const note = (...text) => h("p", { class: "notice" }, text);
  const worker = h("code", {}, "substrate worker --agents agents.py");
  if (fields.stop) return note("It was asked to stop, and starts nothing more. ", fields.stop);
  if (fields.status === "queued") return note("No worker has taken this run. If none is running with its agent, start one: ", worker, ". One with --trust must trust all who wrote to it.");
  if (fields.status === "running" && new Date(fields.lease_expires_at) < new Date()) {
    return note("Its lease has expired, so its process may have ended. A worker will take it over: ", worker);
  }
  if (fields.status === "running" && fields.detail) return note(fields.detail);
  if (!fields.reason || ["completed", "approval"].includes(fields.reason) || fields.status === "needs_review") return null;
  const awaited = fields.waiting_on.map((name) => [" ", h("a", { href: `#/entities/${encode(name)}` }, name)]);
  return note(h("strong", {}, spaced(fields.reason), ". "), fields.detail, awaited);
}

function tiles(fields) {
  const { turns, tokens, microdollars, active_seconds, limits } = fields;
  function tile(label, used, limit, format, note) {
    const bar = limit ? h("progress", { value: used, max: limit, class: used >= limit * 0.9 && "near", "aria-label": label }) : null;
    const of = h("span", { class: "muted" }, limit ? ` of ${format(limit)}` : " no limit");
    return h("div", { class: "card" }, h("h2", { class: "muted" }, label), h("p", {}, h("strong", {}, format(used)), of), bar,
      note && h("p", { class: "muted" }, `Of that, ${note}`));
  }
  return [
    tile("Turns", turns, limits.turns, number),
    tile("Tokens", tokens, limits.tokens, number),
    tile("Cost", microdollars, limits.dollars * 1e6, dollars, unconfirmed(fields)),
    tile("Active time", active_seconds, limits.active_seconds, (seconds) => `${number(Math.round(seconds * 10) / 10)} s`),
  ];
}

function turns(id) {
  const input = field("Turn", "turn", { type: "number", min: 0, required: true });
  const withTurn = (label, run) => action(label, () => input.control.reportValidity() && run(input.control.valueAsNumber));
  async function go(turn) {
    const { version } = await api("GET", "/inspector/turn", { query: { run: id, turn: Math.max(turn - 1, 0) } });
    location.hash = runHref(id, { after: turn > 1 ? version : 0 });
  }
  return h("section", { class: "card" }, h("h2", {}, "At any turn"),
    action("Go to", ({ turn }) => go(Number(turn)), { fields: [input] }),
    h("div", { class: "row" }, withTurn("Checkpoint", (turn) => showCheckpoint(id, turn)), withTurn("Fork", (turn) => showFork(id, turn))));
}

function download(id, format, label) {
  return action(label, async () => {
    const audit = await api("GET", "/inspector/audit", { query: { run: id } });
    const [text, ending] = format === "json" ? [JSON.stringify(audit.json, null, 2), "json"] : [audit.markdown, "md"];
    const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
    h("a", { href, download: `${id}.audit.${ending}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}
