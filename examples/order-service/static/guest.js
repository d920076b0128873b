// The page's storage, and its requests as this browser's guest.

// A browser may forbid storage. The page then remembers only until it is left.
function open(name) {
  const memory = new Map();
  let storage = { getItem: (key) => memory.get(key), setItem: (key, text) => memory.set(key, text) };
  try {
    storage = window[name] ?? storage;
  } catch {
    console.warn(`${name} is forbidden, so a reload resets the page`);
  }
  return {
    get: (key) => JSON.parse(storage.getItem(`no-repeat ${key}`) ?? "null"),
    set: (key, value) => storage.setItem(`no-repeat ${key}`, JSON.stringify(value)),
  };
}

export const browserMemory = open("localStorage");
export const tabMemory = open("sessionStorage");

const DEFAULT_TIMEOUT_MS = 5000;

// Requests that start together share one sign-in, or each would be another guest. The service
// returns the guest in this browser's cookie, which the plain form uses too.
let [token, signIn] = [null, null];

async function fetchToken(signal) {
  const response = await fetch("/guests", { method: "POST", signal });
  return (token = (await response.json()).token);
}

function getToken(signal, rejected) {
  if (token && token !== rejected) return token;
  return (signIn ??= fetchToken(signal).finally(() => (signIn = null)));
}

// Fetches as the guest. A service on a new database does not know the old guest, and ran nothing
// for it, so after a 401 it is safe to send the request again as a new one.
export async function call(path, options = {}, timeoutMs = DEFAULT_TIMEOUT_MS) {
  const signal = AbortSignal.timeout(timeoutMs);
  const send = (token) => fetch(path, { ...options, signal, headers: { ...options.headers, authorization: `Bearer ${token}` } });
  const first = await getToken(signal);
  const response = await send(first);
  return response.status === 401 ? send(await getToken(signal, first)) : response;
}
