// The Signals view: the feed of events, webhook subscriptions, and how far consumers and peers have come.

import { api } from "./api.js";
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
  if (tab !== "consumers" && tab !== "subscriptions") return renderFeed(body, query, signal);
  if (tab === "subscriptions" && id) return poll(renderSubscription(body, decodeURIComponent(id), signal), signal);
  const { writer } = await api("GET", "/v1/info", { signal });
  const owner = writer.id === "operator" ? "*" : undefined; // The operator sees everyone's.
  return poll((tab === "consumers" ? renderReaders : renderSubscriptions)(body, owner, signal), signal);
}

/** Cursors and deliveries are kept outside the log, so no event announces them. */
async function poll(parts, signal, first = true) {
  if (signal.aborted) return;
  if (first || !document.hidden) await Promise.all(parts.map((each) => each.refresh()));
  setTimeout(poll, POLL_MS, parts, signal, false);
}
