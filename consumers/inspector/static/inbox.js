// Everything that awaits a person. A card is drawn again only when its run changes, so typing in one is not disturbed.

import { api, live, session } from "./api.js";
import { decisions } from "./decisions.js";
import { empty, fill, h, problem } from "./dom.js";
import { runLink } from "./words.js";

const SHOWN = 20;
const CHANGES = ["status", "checkpoints"];

export async function render(root, path, query, signal) {
  const [list, rest] = [h("div", { class: "stack" }), h("div")];
  const said = h("p", { class: "muted", role: "status", tabindex: -1 }, "Approvals, unknown effects and reviews. A decision is recorded under your name.");
  root.append(h("h1", {}, "Inbox"), said, list, rest);
  session.addEventListener("decided", ({ detail }) => {
    fill(said, "Recorded. ", runLink(detail), " goes on when a worker takes it, unless you stopped it.").focus({ preventScroll: true });
  }, { signal });
  const cards = new Map();

  async function load(node, run) {
    try {
      fill(node, await decisions(run, signal));
    } catch (error) {
      fill(node, h("div", { class: "card" }, runLink(run), problem(error)));
    }
  }

  async function draw() {
    const { items, more } = await api("GET", "/inspector/inbox", { signal });
    const wanted = new Map(items.map((item) => [JSON.stringify(item), item.run]));
    for (const [key, node] of cards) {
      if (!wanted.has(key) && cards.delete(key)) node.remove();
    }
    // New cards go last, so that none moves under a pointer.
    for (const [key, run] of wanted) {
      if (cards.has(key) || cards.size >= SHOWN) continue;
      cards.set(key, list.appendChild(h("div", { class: "stack" }, h("p", { class: "card muted" }, `Reading ${run}…`))));
      await load(cards.get(key), run);
    }
    if (more || items.length > cards.size) fill(rest, h("p", { class: "muted" }, "More runs are waiting. They appear as these are dealt with."));
    else fill(rest, !items.length && empty("Nothing needs you", "A run appears here when it asks for approval, is unsure of an effect, or needs review."));
  }
  await draw();
  const matters = ({ data }) => data.entity_type !== "run" || data.op !== "observe" || data.changed.some((name) => CHANGES.includes(name));
  live({ type: ["run", "approval", "checkpoint"] }, (events) => events.some(matters) && draw(), signal);
}
