// A run's history, a page at a time. The latest page follows the run, and never grows past a bound.

import { api, encode } from "./api.js";
import { showCheckpoint, showFork } from "./branching.js";
import { action, badge, h, json, long, refill, time } from "./dom.js";
import { chips, number, runHref } from "./words.js";

const PAGE = 100;
const IN_THE_HEAD = ["title", "note", "name", "badge", "turn"];

export function transcript(id, query, signal) {
  const raw = query.has("raw");
  const pinned = query.has("after") ? Math.max(Math.trunc(Number(query.get("after"))) || 0, 0) : null;
  const href = (after, asRaw = raw) => runHref(id, { ...(after !== null && { after }), ...(asRaw && { raw: 1 }) });
  const list = h("ol", { class: "transcript" });
  const pagers = [0, 1].map(() => h("div", { class: "row pager" }));
  const views = chips("View", [["Readable", href(pinned, false), !raw], ["Raw", href(pinned, true), raw]]);
  const node = h("section", { class: "card" },
    h("div", { class: "row spread" }, h("h2", {}, "Transcript"), views), pagers[0], list, pagers[1]);
  let shown = []; // [version, node or null]

  async function update(run) {
    const last = shown.at(-1)?.[0] ?? pinned ?? 0;
    const after = pinned === null ? Math.max(last, run.version - PAGE) : last;
    const limit = Math.min(pinned === null ? PAGE : PAGE - shown.length, run.version - after);
    if (limit > 0) {
      const [path, names] = raw ? [`/v1/history/${encode(run.entity)}`, {}] : ["/inspector/records", { run: id }];
      const { items } = await api("GET", path, { query: { ...names, after, limit }, signal });
      const added = items.map((each) => [each.version, raw ? asStored(each) : readable(id, run, each)]);
      for (const [, old] of shown.splice(0, after > last ? Infinity : shown.length + added.length - 2 * PAGE)) old?.remove();
      shown = [...shown, ...added];
      list.append(...added.map(([, entry]) => entry).filter(Boolean));
    }
    const [from, to] = [shown[0]?.[0] ?? run.version + 1, shown.at(-1)?.[0] ?? run.version];
    const link = (text, after) => h("a", { href: href(after) }, text);
    for (const pager of pagers) {
      pager.hidden = from === 1 && to === run.version;
      refill(pager,
        from > 1 && [link("Start", 0), link("Earlier", Math.max(from - 1 - PAGE, 0))],
        shown.length > 0 && h("span", { class: "muted" }, `Records ${number(from)} to ${number(to)} of ${number(run.version)}`),
        to < run.version && [link("Later", to), link("Latest", null)]);
    }
  }
  return { node, update };
}

function entry(tone, title, observation, ...content) {
  const head = h("div", { class: "row head" }, title, h("span", { class: "muted when" }, time(observation.recorded_at)));
  return h("li", { class: tone }, head, content);
}

const strong = (text) => h("strong", {}, text);
const muted = (...text) => h("span", { class: "muted" }, text);
const prose = (text) => (text ? long("p", { class: "text" }, String(text)) : null);
const output = (value) => (typeof value === "string" ? long("pre", {}, value) : json(value));
const folded = (label, ...content) => h("details", {}, h("summary", {}, label), content);

function asStored(each) {
  return entry("", [strong(each.kind ?? each.op), muted(`version ${each.version}`)], each, json(each));
}

// The server describes each record as a tone and a list of parts, so nothing here knows the kinds.
function readable(id, run, record) {
  if (record.stored) return asStored(record.stored);
  if (!record.parts.length) return null;
  const draw = ([style, value, more]) => styles[style](value, more);
  const styles = {
    title: strong,
    note: (text) => muted(String(text)),
    name: (text) => h("code", {}, String(text)),
    badge: (text, tone) => badge(String(text), tone ?? undefined),
    turn: (turn) => turnButtons(id, run, record.version, turn),
    prose,
    output,
    json: (value) => json(value),
    call,
    folded: (label, parts) => folded(label, parts.map(draw)),
  };
  const drawn = (inHead) => record.parts.filter(([style]) => IN_THE_HEAD.includes(style) === inHead).map(draw);
  return entry(record.tone, drawn(true), record, drawn(false));
}

function call(name, input) {
  const text = JSON.stringify(input);
  return h("div", { class: "call" }, h("code", {}, strong(String(name)), text.length <= 160 && ` ${text}`), text.length > 160 && json(input));
}

function turnButtons(id, { fields: { rewound } }, version, turn) {
  if (rewound && version > rewound.to && version < rewound.at) return badge("rewound");
  return [
    action("Checkpoint", () => showCheckpoint(id, turn), { tone: "quiet" }),
    action("Fork from here", () => showFork(id, turn), { tone: "quiet" }),
  ];
}
