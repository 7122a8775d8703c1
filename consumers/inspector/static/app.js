// The shell: signing in, and showing the view that the address names.
//
// A view exports `render(root, path, query, signal)`. For `#/runs/a%20b?x=1`, `path` is "/runs/a%20b", still encoded,
// and `query` is a URLSearchParams. `signal` aborts when the reader leaves.

import { api, session } from "./api.js";
import { action, empty, field, fill, h, problem } from "./dom.js";

const VIEWS = new Map([["runs", "Runs"], ["inbox", "Inbox"], ["entities", "Entities"], ["signals", "Signals"]]);
const COUNT_MS = 5000;

const $ = (selector) => document.querySelector(selector);
let leaving = new AbortController();

function leave(signedIn) {
  leaving.abort();
  leaving = new AbortController();
  $("#top nav").hidden = $("#session").hidden = !signedIn;
  return leaving.signal;
}

async function route(event) {
  if (location.hash.startsWith("#code=")) return redeem(location.hash.slice("#code=".length));
  if (!session.token()) return signIn();
  const [, path, search] = /^#?([^?]*)\??(.*)$/s.exec(location.hash.length > 2 ? location.hash : "#/runs");
  const name = path.split("/")[1];
  const signal = leave(true);
  const root = h("div");
  fill($("main"), root);
  if (event) $("main").focus();
  document.title = `${VIEWS.get(name) ?? "Not found"} · Substrate`;
  for (const link of document.querySelectorAll("#top nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  if (!VIEWS.has(name)) return fill(root, empty("There is no such page", h("a", { href: "#/runs" }, "Go to the runs")));
  try {
    const [view, info] = await Promise.all([import(`./${name}.js`), api("GET", "/v1/info", { signal })]);
    if (signal.aborted) return;
    session.position = info.position;
    fill($("#who"), info.writer.id);
    count();
    await view.render(root, path, new URLSearchParams(search), signal);
  } catch (error) {
    if (signal.aborted) return;
    root.append(problem(error), action("Try again", route));
    if (error.status === undefined && !(error instanceof URIError)) throw error;
  }
}

async function redeem(code) {
  history.replaceState(null, "", "#/runs");
  try {
    session.keep((await api("POST", "/inspector/sign-in", { body: { code }, token: null })).token);
  } catch (error) {
    if (!session.token()) return signIn(error);
  }
  return route();
}

function signIn(error) {
  leave(false);
  document.title = "Sign in · Substrate";
  async function enter({ token }) {
    if (!/^[!-~]+$/.test(token.trim())) throw new Error("That is not a token. Paste it alone, with no spaces in it.");
    await api("GET", "/v1/info", { token: token.trim() });
    session.keep(token.trim());
    await route();
  }
  const fields = [field("Token", "token", { type: "password", required: true })];
  fill($("main"), h("section", { class: "card narrow" },
    h("h1", {}, "Sign in"),
    error && problem(error),
    h("p", { class: "muted" }, "Open the link that ", h("code", {}, "substrate serve"), " printed, or paste a token. ",
      "The operator's is in the ", h("code", {}, ".token"), " file beside the database."),
    action("Sign in", enter, { fields, tone: "primary" })));
  $("main input").focus();
}

async function count() {
  if (document.hidden || !session.token()) return;
  const { items, more } = await api("GET", "/inspector/inbox").catch(() => ({ items: [] }));
  fill($("#waiting"), `${items.length}${more ? "+" : ""}`).hidden = !items.length;
}

function connected(up) {
  const text = up ? "Live" : "Reconnecting";
  if ($("#connection").textContent !== text) fill($("#connection"), text).classList.toggle("lost", !up);
}

function signOut(error) {
  session.forget();
  signIn(error);
}

session.addEventListener("lost", () => connected(false));
session.addEventListener("found", () => connected(true));
session.addEventListener("decided", count);
session.addEventListener("refused", () => signOut(new Error("The token is no longer accepted. Sign in again.")));
$("#leave").addEventListener("click", () => signOut());
$("#skip").addEventListener("click", () => $("main").focus());
addEventListener("hashchange", route);
setInterval(count, COUNT_MS);
route();
