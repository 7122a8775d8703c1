// Correcting a field. It is saved once, exactly as typed, and never over a value that the person has not seen.

import { api, encode } from "./api.js";
import { action, dialog, field, fill, h } from "./dom.js";
import { own, value } from "./entities-kit.js";

const newKey = () => `inspector-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;

/** Open the form for the field `name`, which holds `held`, or for a new field. `offer` is the value to start from. */
export function correct(entity, given, done) {
  let { held } = given, key = newKey();
  const start = "offer" in given ? given.offer : held;
  // A text area would turn a carriage return into a line feed, so such text is edited as JSON.
  const plain = typeof start === "string" && !/[\r\0]/.test(start);
  const as = plain || given.name === undefined ? "text" : start === undefined ? "unset" : "json";
  const now = h("div", {}, value(held));
  const text = h("textarea", { rows: 4, spellcheck: "false", class: "mono", disabled: as === "unset" });
  text.value = plain ? start : JSON.stringify(start, null, 2) ?? "";
  const kinds = [["text", "Text"], ["json", "JSON"], ["unset", "No value (unset)"]];
  const kind = h("select", { name: "as", onchange: () => (text.disabled = kind.value === "unset") },
    kinds.map(([each, label]) => h("option", { value: each, selected: each === as }, label)));

  async function save({ name = given.name, reason }) {
    const change = kind.value === "unset" ? { unset: [name] } : { fields: { [name]: kind.value === "text" ? text.value : parse(text.value) } };
    const write = { entity, op: "correct", ...change, idempotency_key: key, body: reason ? { reason } : undefined };
    try {
      const snapshot = await api("GET", `/v1/entities/${encode(entity)}`);
      const latest = own(snapshot.fields, name);
      // A save whose reply was lost has changed the field itself, so the same key goes out again with the old condition.
      if (JSON.stringify(latest) !== JSON.stringify(held) && JSON.stringify(latest) !== JSON.stringify(own(change.fields ?? {}, name))) {
        fill(now, value((held = latest)));
        throw new Error("Nothing was saved, since the field has another value now, shown above. Save again to replace it.");
      }
      await api("POST", "/v1/observations", { body: { ...write, expect: { fields: { [name]: latest ?? null } } } });
    } catch (error) {
      if (error.code === "expectation_failed") throw new Error("Nothing was saved, since the field changed just now. Save again to see its value.");
      throw error;
    }
    node.close();
    await done();
  }

  const form = action("Save correction", save, { tone: "primary", fields: [
    given.name === undefined && field("Field", "name", { required: true }),
    h("label", { class: "whole" }, "New value", text),
    h("label", {}, "Read it as", kind),
    field("Reason (optional)", "reason"),
  ] });
  form.addEventListener("input", () => (key = newKey()));
  const node = dialog(given.name === undefined ? "Add a field" : `Correct ${given.name}`,
    h("p", { class: "muted" }, "A correction pins the field: later writes are recorded, but do not change it until it is unpinned."),
    h("div", { class: "change" }, h("b", {}, "Now"), now), form);
  form.querySelector("input[name=name], textarea:enabled, select").focus();
}

export function unpin(entity, name, done) {
  const body = { entity, op: "unpin", unset: [name], idempotency_key: newKey() };
  const form = action("Unpin", async () => {
    await api("POST", "/v1/observations", { body });
    node.close();
    await done();
  }, { tone: "primary" });
  const node = dialog(`Unpin ${name}`, h("p", {}, "The field keeps its value, and the next write may change it."), form);
  form.querySelector("button").focus();
}

/** JSON whose numbers are sent with the digits that were typed. */
function parse(text) {
  function keep(key, each, context) {
    if (typeof each !== "number") return each;
    if (JSON.rawJSON) return JSON.rawJSON(context.source);
    if (Math.abs(each) > Number.MAX_SAFE_INTEGER) throw new Error("This browser would round that number. Use `substrate correct` for it.");
    return each;
  }
  try {
    return JSON.parse(text, keep);
  } catch (error) {
    throw error instanceof SyntaxError ? new Error(`That is not JSON: ${error.message}. Mend it, or read it as text.`) : error;
  }
}
