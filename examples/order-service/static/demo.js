// The page at `/`. Whatever the visitor typed goes in through `textContent` only.

import { browserMemory, call, tabMemory } from "/guest.js";
import * as keys from "/keys.js";

const $ = (id) => document.getElementById(id);
const controls = $("controls").elements;
const chosen = () => document.querySelector("[name=mode]:checked");

// On SQLite an order may wait behind several slow transactions.
const ORDER_TIMEOUT_MS = 15000;

// The timeline holds the requests since the guard was chosen. Earlier ones may still be waiting.
let timeline = [];
const waiting = new Set();

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Setting the same text again would make a screen reader repeat it.
function setText(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

function currentOrder() {
  const round = browserMemory.get("round") ?? 1;
  return { round, mode: chosen().value, item: $("sku").value.trim(), delay: Number($("delay").value) };
}

async function send(order, losesAnswer) {
  const key = keys.sending(order);
  const headers = { "content-type": "application/json" };
  if (losesAnswer) headers["x-lose-answer"] = "true";
  if (order.mode === "transaction") headers["idempotency-key"] = key.id;
  // An Idempotency-Key stands for one request, so a retry has the first one's delay too.
  const { delay } = order.mode === "transaction" ? key : order;
  const body = JSON.stringify({ sku: order.item, quantity: 1 });
  try {
    const response = await call(`/demo/${order.mode}/${order.round}?delay_ms=${delay}`, { method: "POST", headers, body }, ORDER_TIMEOUT_MS);
    return await outcomeOf(response, losesAnswer);
  } catch {
    return { state: "failed", text: "no answer", problem: "The service did not answer, so the order may or may not be saved." };
  }
}

async function outcomeOf(response, losesAnswer) {
  const { status, headers } = response;
  const isJson = headers.get("content-type")?.includes("json");
  const answer = isJson ? await response.json() : { detail: await response.text() };
  if (response.ok) return { state: headers.has("idempotent-replayed") ? "replayed" : "accepted", text: `order ${answer.id}` };
  if (status === 409) return { state: "refused", text: status, remainingMs: answer.remaining_ms };
  if (status === 502 && losesAnswer) return { state: "lost", text: status };
  return { state: "failed", text: status, status, problem: answer.detail };
}

async function placeOrder(requested, losesAnswer = false) {
  const order = { ...requested, sentAt: Date.now() };
  const request = { start: performance.now(), state: "waiting", row: element("li") };
  const [track, label] = [element("span", "", "track"), element("span", "waiting…", "label")];
  request.bar = track.appendChild(element("span", "", "bar"));
  if (order.mode === chosen().value) {
    request.row.append(element("span", timeline.push(request), "number"), track, label);
    $("timeline").append(request.row);
    $("timeline").scrollTop = $("timeline").scrollHeight;
  }
  setText("problem", "");

  waiting.add(order);
  const outcome = await send(order, losesAnswer);
  waiting.delete(order);
  keys.answered(order, outcome);
  Object.assign(request, { state: outcome.state, end: performance.now() });
  label.textContent = `${outcome.state} · ${outcome.text}`;
  if (outcome.problem) setText("problem", outcome.problem);

  if (outcome.state !== "refused") showOrders();
  if (outcome.state === "lost") await placeOrder(requested);
}

// Lists can arrive out of order, and an old one must not replace a newer one.
const lists = { asked: 0, shown: 0, json: "[]" };

async function showOrders() {
  const number = ++lists.asked;
  const orders = await call("/orders").then((response) => (response.ok ? response.json() : null)).catch(() => null);
  if (number < lists.shown) return;
  lists.shown = number;
  setText("stale", orders ? "" : "The service does not answer, so these rows may be out of date.");
  if (!orders || JSON.stringify(orders) === lists.json) return;
  lists.json = JSON.stringify(orders);
  $("orders").replaceChildren();
  for (const { id, sku, quantity } of orders) {
    $("orders").insertRow().append(...[id, sku, quantity].map((text) => element("td", text)));
  }
}

function clearTimeline() {
  timeline = [];
  $("timeline").replaceChildren();
  setText("problem", "");
}

async function startOver() {
  // An order that is on its way would leave a row behind the deletion.
  if (waiting.size > 0) setText("problem", "Waiting for the service to answer the running orders…");
  while (waiting.size > 0) await new Promise((resolve) => setTimeout(resolve, 50));
  const response = await call("/demo/orders", { method: "DELETE" }).catch(() => null);
  if (!response?.ok) return setText("problem", "The rows could not be deleted. Try again in a moment.");
  browserMemory.set("round", currentOrder().round + 1);
  browserMemory.set("keys", {});
  clearTimeline();
  await showOrders();
}

function drawTimeline() {
  const now = performance.now();
  const first = timeline[0]?.start;
  const span = Math.max(2000, ...timeline.map((request) => (request.end ?? now) - first));
  for (const { row, bar, state, start, end = now } of timeline) {
    row.className = state;
    bar.style.left = `${((start - first) / span) * 97}%`;
    bar.style.width = `${((end - start) / span) * 97}%`;
  }

  const count = (state) => timeline.filter((request) => request.state === state).length;
  const states = ["accepted", "refused", "replayed", ...["lost", "failed", "waiting"].filter(count)];
  setText("summary", states.map((state) => `${count(state)} ${state}`).join(", "));
}

// All of this is read from the controls each time, so it agrees with them however they were set.
function draw() {
  const order = currentOrder();
  setText("attribute", chosen().dataset.attribute);
  setText("argument", chosen().dataset.argument ?? "");
  setText("effect", chosen().parentNode.querySelector("small").textContent);
  const seconds = `${(order.delay / 1000).toFixed(1)} s`;
  setText("delay-text", seconds);
  $("delay").ariaValueText = seconds;
  const [text, share] = keys.describe(order, [...waiting]);
  setText("key-text", text);
  $("key").value = share;
  drawTimeline();
}

// A reload must not quietly go back to "No guard".
const saved = tabMemory.get("controls");
if (saved) [controls.mode.value, $("sku").value, $("delay").value] = [saved.mode, saved.item, saved.delay];
$("controls").addEventListener("input", () => tabMemory.set("controls", currentOrder()));

$("controls").addEventListener("submit", (event) => {
  event.preventDefault();
  const clicks = event.submitter === $("burst") ? 10 : 1;
  for (let click = 0; click < clicks; click++) placeOrder(currentOrder(), event.submitter === $("lose"));
});
$("guards").addEventListener("change", clearTimeline);
$("reset").addEventListener("click", async () => {
  $("controls").inert = $("reset").disabled = true;
  await startOver();
  $("controls").inert = $("reset").disabled = false;
});

draw();
setInterval(draw, 50);
// Rows also come from another tab, and from an order that was on its way during a reload.
showOrders();
setInterval(() => document.hidden || showOrders(), 2000);
