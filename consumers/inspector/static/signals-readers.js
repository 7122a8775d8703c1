// Consumers and peers with their lag. Both are cursors, told apart by the names that sync gives its own.

import { api } from "./api.js";
import { badge, empty, fill, h, table, time } from "./dom.js";
import { PAGE, muted, paged, section } from "./entities-kit.js";

const MARK = /^sync (push|pull) (\S+) (.+)$/s; // how a sync that runs on this store stands
const PLACE = /^sync\/([^/]+)\/[0-9a-f]{16}$/; // how far this store's log has been carried to an origin
const MOST_PAGES = 10;

export const lag = (count) => (count ? badge(`${count.toLocaleString()} behind`, "warn") : badge("caught up", "good"));

export function renderReaders(root, owner, signal) {
  const read = (after) => api("GET", "/v1/cursors", { query: { owner, after, limit: PAGE }, signal });
  const isPeer = ({ name }) => MARK.test(name) || PLACE.test(name);

  /** The next page that holds something to `keep`, within a bound. */
  async function sift(after, keep, goesOn = () => true) {
    const items = [];
    for (let pages = 0; pages < MOST_PAGES && after !== null && items.length < PAGE; pages++) {
      const page = await read(after);
      items.push(...page.items.filter(keep));
      after = page.next !== null && goesOn(page.next) ? page.next : null;
    }
    return { items, next: after };
  }

  const consumers = paged((after) => sift(after, (each) => !isPeer(each)), consumerTable, signal);
  // One owner's cursors are in the order of their names, so the peers are together. Everyone's are not.
  const ownPeers = (after = "sync") => sift(after, isPeer, (name) => name.startsWith("sync"));
  const peers = paged(owner ? (after) => sift(after, isPeer) : ownPeers, peerTable, signal);
  fill(root, section("Consumers", consumers.node), section("Peers", peers.node),
    h("p", { class: "muted" }, "Lag counts every observation after a cursor, in its scope or not. ", owner ? "You see everyone's cursors." : "You see the cursors saved under your own name."));
  return [consumers, peers];
}

function consumerTable({ items }) {
  if (!items.length) return empty("No consumers", "A consumer appears once it has saved its position. One is ", h("code", {}, "substrate forward"));
  return h("div", { class: "cards" }, table(["Consumer", "Cursor", "Lag", "Last saved", "Owner"],
    items.map((each) => [h("b", {}, each.name), `at ${each.position}`, lag(each.lag), time(each.updated_at), each.owner])));
}

function peerTable({ items }) {
  if (!items.length) return empty("No peers", "A peer appears after its first exchange with this instance:", h("code", {}, "substrate sync --peer URL"));
  const syncs = items.filter(({ name }) => MARK.test(name)).map((each) => {
    const [, way, types, peer] = MARK.exec(each.name);
    // A pull's place is in the peer's log, so its mark tells only the time.
    const behind = way === "push" ? lag(each.lag) : muted("lag shown on the peer");
    return [h("b", {}, peer), way, types === "*" ? muted("every type") : types.replaceAll(",", ", "), behind, time(each.updated_at), each.owner];
  });
  const places = items.filter(({ name }) => PLACE.test(name))
    .map((each) => [h("b", {}, PLACE.exec(each.name)[1]), `at ${each.position}`, lag(each.lag), time(each.updated_at), each.owner]);
  const titled = (title, headings, rows) => rows.length > 0 && [h("h3", { class: "muted" }, title), h("div", { class: "cards" }, table(headings, rows))];
  return h("div", { class: "part" },
    titled("Syncs that run on this instance", ["Peer", "Direction", "Types", "Lag", "Last success", "Owner"], syncs),
    titled("How far this log has reached each peer, by push or by its pull", ["Origin", "Cursor", "Lag", "Last moved", "Owner"], places));
}
