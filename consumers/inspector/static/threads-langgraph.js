// LangGraph's checkpointer keeps a thread's messages in one entity, and their long texts in another. This joins them.

import { History } from "./entities-history.js";

const THREAD = "langgraph_thread/", MESSAGES = "langgraph_messages/", VALUES = "langgraph_values/";
const MOST_READS = 50;
const AT_ONCE = 100;

/**
 * The observations that hold an entity's messages: its own `items`, or for a LangGraph thread the latest of the entity
 * `elsewhere`. Without the grant to read those, what it has stays as it is.
 */
export async function withMessages(entity, snapshot, items, signal) {
  try {
    if (entity.startsWith(MESSAGES)) return { items: await joined(entity, items, signal) };
    if (!entity.startsWith(THREAD) || snapshot.deleted) return { items };
    const elsewhere = `${MESSAGES}${entity.slice(THREAD.length)}/${snapshot.fields.generation ?? 0}`;
    const pool = new History(elsewhere, signal);
    const latest = await pool.snapshot({});
    return { elsewhere, items: latest ? await joined(elsewhere, (await pool.window(latest.version)).items, signal) : [] };
  } catch (error) {
    if (![403, 404, 422].includes(error.status)) throw error;
    return { items };
  }
}

async function joined(entity, items, signal) {
  const values = new History(VALUES + entity.slice(MESSAGES.length), signal);
  const wanted = new Set(), texts = new Map();
  const isReference = (node) => Number.isInteger(node?.$value) && node.$value > 0;
  JSON.stringify(items, (key, node) => (isReference(node) && wanted.add(node.$value), node));
  const numbers = [...wanted].sort((a, b) => a - b);
  let reads = 0;
  for (const number of numbers) {
    if (texts.has(number) || ++reads > MOST_READS) continue;
    const last = numbers.findLast((each) => each < number + AT_ONCE);
    for (const each of await values.after(number - 1, last - number + 1)) texts.set(each.version, each.body);
  }
  const resolve = (node) => {
    if (isReference(node)) return texts.get(node.$value) ?? node;
    if (node === null || typeof node !== "object" || JSON.isRawJSON?.(node)) return node;
    return Array.isArray(node) ? node.map(resolve) : Object.fromEntries(Object.entries(node).map(([key, each]) => [key, resolve(each)]));
  };
  return items.map((each) => ({ ...each, body: resolve(each.body) }));
}
