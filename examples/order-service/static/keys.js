// What the page knows about the guard's keys, for its countdown. The service is never asked: each
// request gives a forecast, and each answer corrects it.

import { browserMemory } from "/guest.js";

// This is `expire` in the handlers of demo.rs.
export const EXPIRE_MS = 5000;

// A mode that keeps responses has a key for each item. The others have one for the guest.
const keepsResponse = (mode) => mode === "replay" || mode === "transaction";
const nameOf = ({ round, mode, item }) => JSON.stringify([round, mode, keepsResponse(mode) ? item : null]);

function find(order) {
  const key = browserMemory.get("keys")?.[nameOf(order)];
  return key && isLive(key) ? key : null;
}

function save(order, key) {
  const keys = Object.entries({ ...browserMemory.get("keys"), [nameOf(order)]: key });
  browserMemory.set("keys", Object.fromEntries(keys.filter(([, key]) => key && isLive(key))));
}

// An Idempotency-Key lasts until its order has an answer, however long that takes.
const isLive = (key) => key.ends > Date.now() || key.isUnanswered;

// Notes that an order is being sent, and returns its key.
export function sending(order) {
  const { mode, delay } = order;
  const [now, known] = [Date.now(), find(order)];
  if (known) return known;
  const lasts = { none: 0, window: EXPIRE_MS, in_flight: delay }[mode] ?? delay + EXPIRE_MS;
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const key = { id, delay, heldUntil: now + delay, ends: now + lasts, isUnanswered: mode === "transaction" };
  save(order, key);
  order.isFirst = true;
  return key;
}

// Notes what became of an order.
export function answered(order, { state, status, remainingMs }) {
  const { mode, isFirst, sentAt } = order;
  const [now, known] = [Date.now(), find(order)];
  const endsAt = (ends) => save(order, { ...known, heldUntil: 0, ends, isUnanswered: false });
  if (mode === "transaction") {
    // After a 5xx or a silence the order may have been saved, so its retry needs the same key.
    if (state === "failed" && status < 500) save(order, null);
    else if (known?.isUnanswered && (state === "accepted" || state === "replayed")) endsAt(now + EXPIRE_MS);
  } else if (state === "accepted" || state === "lost") {
    endsAt({ window: sentAt + EXPIRE_MS, replay: now + EXPIRE_MS }[mode] ?? 0);
  } else if (remainingMs) {
    endsAt(now + remainingMs);
  } else if (state === "failed" && isFirst) {
    save(order, null);
  }
}

// Says what a click would meet now, and how much of the countdown's bar to fill.
export function describe(order, waiting) {
  const { mode } = order;
  const [now, key] = [Date.now(), find(order)];
  if (mode === "none") return ["Nothing stops a repeat", 0];
  const left = key ? key.ends - now : 0;
  const countdown = (what) => [`${what} ${(left / 1000).toFixed(1)} s`, left / EXPIRE_MS];
  if (mode === "window" && key) return countdown("The window ends in");
  const isHeld = key?.heldUntil > now || waiting.some((other) => nameOf(other) === nameOf(order));
  if (isHeld) return ["The key is held", 1];
  if (!key) return ["The key is free", 0];
  if (key.isUnanswered) return ["No answer yet, so a click sends the same Idempotency-Key", 1];
  return countdown(mode === "replay" ? "The response is kept for" : "A click sends the same Idempotency-Key for");
}
