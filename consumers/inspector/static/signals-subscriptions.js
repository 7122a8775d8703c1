// Webhook subscriptions: how far each has come, its deliveries, and replay from a position.

import { api } from "./api.js";
import { action, badge, empty, fill, h, table, time } from "./dom.js";
import { PAGE, button, entityLink, muted, paged, part, section } from "./entities-kit.js";
import { lag } from "./signals-readers.js";

const scope = ({ entity, types }) => (entity ? entityLink(entity) : types.join(", ") || muted("everything"));
const failed = (count) => (count ? badge(`${count.toLocaleString()} failed`, "bad") : muted("none failed"));
const missed = ({ first_missed: first }) => first != null && badge(`missed from ${first}`, "bad");

export function renderSubscriptions(root, owner, signal) {
  const list = paged((after) => api("GET", "/v1/subscriptions", { query: { owner, after, limit: PAGE }, signal }), ({ items }) => {
    if (!items.length) return empty("No subscriptions", "A subscription sends each event to a URL, signed. Add one:", h("code", {}, "substrate subscriptions add http://127.0.0.1:8801/"));
    return h("div", { class: "cards" }, table(["URL", "Scope", "Cursor", "Lag", "Failures", "Owner"], items.map((each) => [
      h("a", { href: `#/signals/subscriptions/${encodeURIComponent(each.id)}`, class: "name" }, each.url),
      scope(each), `at ${each.cursor}`, lag(each.lag), [failed(each.failed), " ", missed(each)], each.owner,
    ])));
  }, signal);
  fill(root, list.node);
  return [list];
}

export function renderSubscription(root, id, signal) {
  const path = `/v1/subscriptions/${encodeURIComponent(id)}`;
  const rest = h("div", { class: "stack", hidden: true });
  const head = part(async () => {
    const subscription = await api("GET", path, { signal }).catch((error) => {
      if (error.status !== 404) throw error;
      return null;
    });
    rest.hidden = !subscription;
    return subscription;
  }, summary, signal);

  const position = h("input", { name: "after", type: "number", min: 0, required: true });
  const outcome = h("p", { role: "status", class: "muted" });
  async function seek({ after }) {
    fill(outcome);
    const { cursor } = await api("GET", path);
    const skipping = `That is past the cursor, ${cursor}. The events in between will not be sent. Skip them?`;
    if (Number(after) > cursor && !confirm(skipping)) return;
    await api("POST", `${path}/seek`, { body: { after: Number(after) } });
    fill(outcome, `Delivery goes on after position ${after}.`);
    await head.refresh();
  }
  const offer = (after) => ((position.value = after), position.focus());

  const deliveries = paged((after) => api("GET", `${path}/deliveries`, { query: { after, limit: PAGE }, signal }), ({ items }) => {
    if (!items.length) return h("p", { class: "muted" }, "No deliveries yet. The next event in scope makes one.");
    return h("div", { class: "cards" }, table(["Positions", "Result", "Took", "Time", "Replay"], items.map((each) => delivery(each, offer))));
  }, signal);

  fill(root, head.node, fill(rest,
    section("Replay", h("p", { class: "muted" }, "The store tries each event once. A replay sends every event in scope after a position again."),
      action("Replay", seek, { tone: "primary", fields: h("label", {}, "After position", position) }), outcome),
    section("Deliveries", deliveries.node)));
  return [head, deliveries];
}

function summary(subscription) {
  if (!subscription) return empty("There is no such subscription", "It was ended, or its receiver answered 410.");
  return h("div", { class: "card" }, h("h2", {}, subscription.url),
    h("div", { class: "row" }, lag(subscription.lag), failed(subscription.failed), missed(subscription), muted(`cursor at ${subscription.cursor}`)),
    h("div", {}, muted("Owner: "), subscription.owner, muted(" · Scope: "), scope(subscription), muted(` · up to ${subscription.max_batch} a request · since `, time(subscription.created_at))),
    h("div", { class: "muted mono" }, subscription.id));
}

function delivery(each, offer) {
  const { first_position: first, last_position: last } = each;
  return [
    h("a", { href: `#/signals?after=${first - 1}` }, first === last ? `${first}` : `${first} to ${last} (${each.events} events)`),
    [each.ok ? badge("delivered", "good") : badge("failed", "bad"), " ", each.error ?? each.status],
    `${each.duration_ms.toLocaleString()} ms`,
    time(each.attempted_at),
    button(`${first} ${each.attempted_at}`, "From here", () => offer(first - 1), { class: "quiet", "aria-label": `Start at position ${first}` }),
  ];
}
