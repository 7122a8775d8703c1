// Consumers and peers with their lag. Both are cursors, told apart by the names that sync gives its own.

import { api } from "./api.js";
import { badge, empty, fill, h, table, time } from "./dom.js";
import { PAGE, muted, paged, section } from "./entities-kit.js";

const MARK = /^sync (push|pull) (\S+) (.+)$/s; // how a sync that runs on this store stands
const PLACE = /^sync\/([^/]+)\/[0-9a-f]{16}$/; // how far this store's log has been carried to an origin
const MOST_PAGES = 10;

export const lag = (count) => (count ? badge(`${count.toLocaleString()} behind`, "warn") : badge("caught up", "good"));

export function renderReaders(root, signal) {
  const read = (after) => api("GET", "/v1/cursors", { query: { after, limit: PAGE }, signal });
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
  const peers = paged((after = "sync") => sift(after, isPeer, (name) => name.startsWith("sync")), peerTable, signal);
  fill(root, section("Consumers", consumers.node), section("Peers", peers.node),
    h("p", { class: "muted" }, "Lag counts every observation after a cursor, in its scope or not. You see the cursors saved under your own name."));
  return [consumers, peers];
}

function consumerTable({ items }) {
  if (!items.length) return empty("No consumers", "A consumer appears once it has saved its position. One is ", h("code", {}, "substrate forward"));
  return h("div", { class: "cards" }, table(["Consumer", "Cursor", "Lag", "Last saved"],
    items.map((each) => [h("b", {}, each.name), `at ${each.position}`, lag(each.lag), time(each.updated_at)])));
}

function peerTable({ items }) {
  if (!items.length) return empty("No peers", "A peer appears after its first exchange with this instance:", h("code", {}, "substrate sync --peer URL"));
  const pushes = items.filter(({ name }) => name.startsWith("sync push "));
  // A push has both a mark and a place, saved together at one position. A place with no mark is a peer that pulls.
  const twin = (place) => pushes.some((mark) => mark.position === place.position && Math.abs(Date.parse(mark.updated_at) - Date.parse(place.updated_at)) < 2000);
  const rows = items.flatMap((each) => {
    const [, way, types, peer] = MARK.exec(each.name) ?? [];
    if (!way) return twin(each) || each.position === 0 ? [] : [[h("b", {}, PLACE.exec(each.name)[1]), "pulls from here", muted("its own choice"), lag(each.lag), time(each.updated_at)]];
    const behind = way === "push" ? lag(each.lag) : muted("known to the peer");
    return [[h("b", {}, peer), way, types === "*" ? muted("every type") : types.replaceAll(",", ", "), behind, time(each.updated_at)]];
  });
  return h("div", { class: "cards" }, table(["Peer", "Direction", "Types", "Lag", "Last success"], rows));
}
