// Numbers, times and lists as words.

export const NOTHING = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

export const byName = new Intl.Collator("en", { numeric: true }).compare;
export const sum = (items, of) => items.reduce((total, it) => total + of(it), 0);
export const number = (value) => (Math.abs(value) < 10 ? rough : whole).format(value);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(share * 100)}%`;
export const time = (unixMillis) => clock.format(unixMillis);
export const words = (name) => name.replace(/[-_]/g, " ");
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function millis(value) {
  if (value == null) return NOTHING;
  return value < 1000 ? `${number(value)} ms` : `${number(value / 1000)} s`;
}

export function bytes(value) {
  return value < 2 ** 30 ? `${number(value / 2 ** 20)} MiB` : `${number(value / 2 ** 30)} GiB`;
}

export function span(millis) {
  const seconds = Math.max(0, Math.round(millis / 1000));
  if (seconds < 90) return `${seconds} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return count(Math.round(seconds / 86400), "day");
}

export function some(names, most = 6) {
  const rest = names.length > most ? ` and ${names.length - most} more` : "";
  return names.slice(0, most).join(", ") + rest;
}
