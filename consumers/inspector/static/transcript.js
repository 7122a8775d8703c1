// A run's history, a page at a time. The latest page follows the run, and never grows past a bound.

import { api, encode } from "./api.js";
import { showCheckpoint, showFork } from "./branching.js";
import { action, badge, h, json, long, refill, time } from "./dom.js";
import { chips, number, runHref, spaced } from "./words.js";

const PAGE = 100;
const BOOKKEEPING = ["taken", "renewed", "intent"];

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
      const { items } = await api("GET", `/v1/history/${encode(run.entity)}`, { query: { after, limit }, signal });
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

function readable(id, run, each) {
  if (BOOKKEEPING.includes(each.kind)) return null;
  // A peer's or another program's write may have any shape, and is no step of the run.
  if (!Object.hasOwn(KINDS, each.kind) || each.erased) return asStored(each);
  try {
    const [tone, title, ...content] = KINDS[each.kind](each.body, each, id, run);
    return entry(tone, title, each, content);
  } catch {
    return asStored(each);
  }
}

function block(part) {
  if (part.type === "text") return prose(part.text);
  if (part.type === "thinking") return folded("Thinking", prose(part.thinking));
  if (part.type !== "tool_use") return folded(spaced(part.type), json(part));
  const input = JSON.stringify(part.input);
  return h("div", { class: "call" }, h("code", {}, strong(part.name), input.length <= 160 && ` ${input}`), input.length > 160 && json(part.input));
}

function modelTurn(body, { fields, version }, id, run) {
  const { rewound } = run.fields;
  const undone = rewound && version > rewound.to && version < rewound.at;
  const tools = undone ? badge("rewound") : [
    action("Checkpoint", () => showCheckpoint(id, fields.turns), { tone: "quiet" }),
    action("Fork from here", () => showFork(id, fields.turns), { tone: "quiet" }),
  ];
  return ["model", [strong(`Turn ${fields.turns}`), tools], body.content.map(block)];
}

// For each kind of observation: a tone, a title, and what goes below it.
const KINDS = {
  started: (body, { writer }) => ["person", [strong("Request"), muted(writer.id)], prose(body.request),
    folded(`${body.parameters.model}, its prompt and context`, prose(body.parameters.system), json(body.context))],
  model_turn: modelTurn,
  tool_result: (body) => [body.is_error ? "bad" : "", [muted("Result of"), h("code", {}, body.tool),
    body.is_error && badge(spaced(body.outcome ?? "error"), "bad"), body.source && badge(`from ${body.source}`)], output(body.content)],
  user_message: (body) => ["person", [strong("Message"), muted(body.writer)], prose(body.text)],
  instructed: (body) => ["person", strong(`Step ${body.step}, attempt ${body.attempt}`), prose(body.text)],
  checked: (body) => {
    const tone = body.result === "passed" ? "good" : "bad";
    const name = body.what === "gate" ? `Gate of step ${body.number}` : `Check: ${body.what}`;
    return [tone, [strong(name), badge(body.result, tone), muted(`attempt ${body.attempt}`)], body.output ? output(body.output) : null];
  },
  checkpoint: (body) => ["warn", [strong(body.condition.approval ? "Approval asked" : "Waiting"), h("code", {}, body.tool)],
    body.condition.approval ? null : prose(body.goal)],
  checkpoint_closed: (body) => {
    const good = body.status === "continued";
    return [good ? "good" : "bad", [strong(good && body.writer ? `Approved by ${body.writer}` : `Wait ended: ${body.status}`)], prose(body.reason)];
  },
  reviewed: (body, { writer }) => ["person", [strong(`Review: ${body.decision}`), muted(writer.id)], prose(body.text)],
  compaction: (body) => ["", strong("Compacted"), folded("Summary", prose(body.text))],
  model_failure: (body) => ["bad", strong("The model call failed"), prose(body.error)],
  tool_timeout: (body) => ["bad", [strong("Timed out"), h("code", {}, body.tool)]],
  retry_allowed: (body, { writer }) => ["person", [strong("May run again"), h("code", {}, body.tool), muted(writer.id)]],
  forked: (_, { fields: { forked_from: from } }) => ["warn", strong(`Forked from ${from.run} after turn ${from.turn}`)],
  rewound: (body) => ["warn", strong(`Rewound to turn ${body.turn}`)],
  taken_over: () => ["warn", strong("Another process took over")],
  stop_requested: (_, { fields, writer }) => ["person", [strong("Asked to stop"), muted(writer.id)], prose(fields.stop)],
  limits_raised: (_, { fields, writer }) => ["person", [strong("Limits raised"), muted(writer.id)], json(fields.limits)],
  halted: (_, { fields }) => [fields.status === "succeeded" ? "good" : fields.status === "failed" ? "bad" : "",
    muted(`${spaced(fields.status)}: ${spaced(fields.reason)}`), fields.reason === "approval" ? null : prose(fields.detail)],
};
