// The relay's HTTP API. Paths are relative, so the page also works below a proxy's prefix.

const tokenKey = "weir-token";

export const token = {
  get: () => sessionStorage.getItem(tokenKey),
  set: (value) => sessionStorage.setItem(tokenKey, value),
  forget: () => sessionStorage.removeItem(tokenKey),
};

// A Refusal is an answer other than 200.
export class Refusal extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

// A header is bytes, and the relay compares those of UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function request(path, options) {
  const headers = token.get() ? { Authorization: `Bearer ${asBytes(token.get())}` } : {};
  const response = await fetch(`v1/${path}`, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null); // A proxy's page is not JSON.
  throw new Refusal(response.status, answer?.error ?? `the answer was ${response.status} ${response.statusText}`);
}

export async function status() {
  return (await request("status", { signal: AbortSignal.timeout(5000) })).json();
}

export async function retryDead(stream, sink) {
  return (await request(`streams/${stream}/dead/retry?sink=${sink}`, { method: "POST" })).json();
}

// deadLines yields the listing as it arrives, and hangs up when the caller has had enough.
export async function* deadLines(stream, sink, signal) {
  const response = await request(`streams/${stream}/dead?sink=${sink}`, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
      const lines = chunk.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      yield* lines;
    }
  } finally {
    await reader.cancel();
  }
}

// parseLetter leaves the event as the text that was sent, since JSON.parse would round its numbers
// and reorder its keys. The event is the last field, and a bare quote cannot be inside an earlier one.
export function parseLetter(line) {
  const mark = ',"event":';
  const at = line.indexOf(mark);
  if (at < 0) return JSON.parse(line);
  return { ...JSON.parse(`${line.slice(0, at)}}`), event: line.slice(at + mark.length, -1) };
}
