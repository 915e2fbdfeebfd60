const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (n) => whole.format(n);
export const compact = (n) => brief.format(n);
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

// A trickle must not look like a standstill.
export const rate = (n) => `${n > 0 && n < 10 ? Math.max(n, 0.1).toFixed(1) : count(n)}/s`;

// scaled writes n in the largest of the units that it fills.
function scaled(n, units) {
  const [size, name] = units.findLast(([size]) => n >= size) ?? units[0];
  return `${rough.format(n / size)} ${name}`;
}

export const bytes = (n) => scaled(n, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"], [2 ** 40, "TiB"]]);
export const bits = (bytesPerSecond) => scaled(8 * bytesPerSecond, [[1e3, "kbit/s"], [1e6, "Mbit/s"], [1e9, "Gbit/s"]]);
export const duration = (s) => (s === 0 ? "0" : scaled(s, [[1e-3, "ms"], [1, "s"], [60, "min"], [3600, "h"], [86400, "d"]]));

// An estimate is in whole units.
export function estimate(s) {
  const [size, name] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => s >= 2 * size) ?? [1, "s"];
  return `${count(Math.ceil(s / size))} ${name}`;
}

export const clock = (seconds) => new Date(seconds * 1000).toTimeString().slice(0, 8);

export const clip = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);
