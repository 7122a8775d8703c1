// Histories that read as conversations: threads, and the chat messages that frameworks keep in bodies.

import { badge, h, json, long, time } from "./dom.js";
import { clip, folded, muted, writer } from "./entities-kit.js";

const DEPTH = 8;
const MOST = 200; // messages of one observation, and parts of one message
const ROLES = new Map([
  ["human", "user"], ["user", "user"], ["ai", "assistant"], ["assistant", "assistant"], ["AIMessageChunk", "assistant"],
  ["system", "system"], ["developer", "system"], ["tool", "tool"],
]);
const NOTES = new Map([["popped", "The latest item was taken back."], ["cleared", "The conversation was cleared, and starts again here."]]);

/** These observations as a conversation, oldest first, or null if they are none. */
export function conversation(entity, observations) {
  if (entity.startsWith("thread/")) return thread(observations.filter((each) => each.body !== null));
  const found = observations.map((each) => chatMessages(each.body));
  if (!found.some((messages) => messages.length)) return null;
  return h("ol", { class: "talk" }, observations.map((each, index) => [
    NOTES.has(each.kind) && h("li", { class: "aside" }, NOTES.get(each.kind)),
    found[index].slice(0, MOST).map((message, number) => chatBubble(each, message, `${each.id} ${number}`)),
    found[index].length > MOST && h("li", { class: "aside" }, `More messages are in the body of v${each.version}.`),
  ]));
}

function thread(messages) {
  if (!messages.length) return h("p", { class: "muted" }, "No messages in these versions. A message is an observation with a body.");
  const byId = new Map(messages.map((each) => [each.id, each]));
  const textOf = ({ body }) => (typeof body === "string" ? body : typeof body.text === "string" ? body.text : null);
  const [first] = messages.map((each) => each.writer.id).sort();
  return h("ol", { class: "talk" }, messages.map((message) => {
    const text = textOf(message), parent = byId.get(message.caused_by);
    // The sender is the writer that the store recorded, whatever the body says.
    return h("li", { class: message.writer.id === first ? "bubble" : "bubble other" },
      h("div", { class: "row" }, writer(message), muted(`v${message.version} · `, time(message.recorded_at))),
      message.caused_by && h("blockquote", {}, parent ? `${parent.writer.id}: ${clip(textOf(parent) ?? JSON.stringify(parent.body), 100)}` : "In reply to something not on this page"),
      text === null ? json(message.body) : long("div", { class: "text" }, text),
      text !== null && typeof message.body === "object" && Object.keys(message.body).length > 1 && folded(message.id, "Whole body", () => json(message.body)));
  }));
}

/** The chat messages anywhere in a body, in the shapes of LangChain, Anthropic and OpenAI. */
function chatMessages(node, depth = 0) {
  if (node === null || typeof node !== "object" || depth > DEPTH) return [];
  const message = asMessage(node);
  return message ? [message] : Object.values(node).flatMap((child) => chatMessages(child, depth + 1));
}

function asMessage(node) {
  if (node.type === "function_call") return { role: "assistant", parts: [{ type: "tool_use", name: node.name, input: node.arguments }] };
  if (node.type === "function_call_output") return { role: "tool", parts: [{ type: "tool_result", content: node.output }] };
  const role = ROLES.get(node.role ?? node.type);
  if (!role || node.content === undefined) return null;
  const calls = [node.tool_calls ?? []].flat().map((call) => ({ type: "tool_use", name: call?.name ?? call?.function?.name, input: call?.args ?? call?.function?.arguments }));
  const parts = [node.content].flat().filter((each) => each !== null && each !== "");
  const isResult = parts.length > 0 && parts.every((each) => each.type === "tool_result");
  return { role: isResult ? "tool" : role, parts: parts.some((each) => each.type === "tool_use") ? parts : [...parts, ...calls] };
}

function chatBubble(observation, { role, parts }, key) {
  return h("li", { class: role === "user" ? "bubble other" : "bubble" },
    h("div", { class: "row" }, h("b", {}, role), muted(`v${observation.version} · `, time(observation.recorded_at))),
    parts.slice(0, MOST).map((each, index) => chatPart(each, `${key} ${index}`)));
}

function chatPart(part, key) {
  const code = (given) => (typeof given === "string" ? long("pre", {}, given) : json(given));
  const text = typeof part === "string" ? part : part.text;
  if (typeof text === "string") return long("div", { class: "text" }, text);
  if (part.type === "tool_use") return [h("div", {}, badge("calls", "info"), " ", h("code", {}, JSON.stringify(part.name ?? "").replace(/^"|"$/g, ""))), code(part.input)];
  if (part.type === "tool_result") return [part.is_error === true && badge("error", "bad"), code(part.content)];
  return folded(key, typeof part.type === "string" ? part.type : "Content", () => json(part));
}
