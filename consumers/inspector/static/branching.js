// The checkpoint after a turn, and forking from it.

import { api } from "./api.js";
import { action, badge, dialog, field, h, json, table } from "./dom.js";
import { cost } from "./spend.js";
import { number, runHref } from "./words.js";

export async function showCheckpoint(run, turn) {
  const { version, fields } = await api("GET", "/inspector/turn", { query: { run, turn } });
  // What is reserved then is for the next turn.
  const spent = { microdollars: fields.microdollars - fields.reserved, unconfirmed_microdollars: fields.unconfirmed_microdollars - fields.reserved };
  const facts = `Version ${number(version)} · ${number(fields.tokens)} tokens · ${cost(spent)}`;
  dialog(`Checkpoint after turn ${turn}`, h("p", { class: "muted" }, facts), json(fields));
}

export async function showFork(run, turn) {
  const { count, items } = await api("GET", "/inspector/effects", { query: { run, turn } });
  const row = (effect) => [effect.turn, effect.tool, json(effect.input), badge(effect.outcome)];
  const warning = `A fork does not undo what the run did after this turn, and may do it again. Calls with effects: ${number(count)}.`;
  const fields = [
    field("New run's id", "id", { required: true, value: `${run.slice(0, 180)}.${Date.now().toString(36)}` }),
    field("Message for the model (optional)", "message"),
  ];
  async function fork({ id, message }) {
    await api("POST", "/inspector/fork", { body: { run, turn, id, message: message || null } });
    location.hash = runHref(id);
  }
  dialog(`Fork after turn ${turn}`,
    h("p", { class: "muted" }, "The new run is queued for a worker. It starts from this turn and its tool results."),
    count > 0 && [h("p", { class: "notice" }, warning), table(["Turn", "Tool", "Input", "Outcome"], items.map(row))],
    action("Create fork", fork, { fields, tone: "primary" }));
}
