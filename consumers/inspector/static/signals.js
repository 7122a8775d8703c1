// The Signals view: the feed of events, webhook subscriptions, and how far consumers and peers have come.

import { fill, h } from "./dom.js";
import { renderFeed } from "./signals-feed.js";
import { renderReaders } from "./signals-readers.js";
import { renderSubscription, renderSubscriptions } from "./signals-subscriptions.js";

const TABS = [["", "Feed"], ["subscriptions", "Subscriptions"], ["consumers", "Consumers, peers"]];
const POLL_MS = 2000;

export async function render(root, path, query, signal) {
  const [, , tab = "", id] = path.split("/");
  const body = h("div", { class: "stack" });
  fill(root, h("h1", {}, "Signals"), h("nav", { class: "tabs tight", "aria-label": "Signals" },
    TABS.map(([name, label]) => h("a", { href: `#/signals${name && "/"}${name}`, "aria-current": name === tab && "page" }, label))), body);
  if (tab === "consumers") return poll(renderReaders(body, signal), signal);
  if (tab === "subscriptions") return poll(id ? renderSubscription(body, decodeURIComponent(id), signal) : renderSubscriptions(body, signal), signal);
  return renderFeed(body, query, signal);
}

/** Cursors and deliveries are kept outside the log, so no event announces them. */
async function poll(parts, signal, first = true) {
  if (signal.aborted) return;
  if (first || !document.hidden) await Promise.all(parts.map((each) => each.refresh()));
  setTimeout(poll, POLL_MS, parts, signal, false);
}
