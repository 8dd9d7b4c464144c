// Turns values into text and elements. Strings become text nodes, and are never parsed as markup.

const DEFAULT_INSTANCE = "projects/local/instances/local/tables/";
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
export const NOTHING = "–";

const numberFormat = (options) => new Intl.NumberFormat("en-US", options).format;
const threeDigits = numberFormat({ maximumSignificantDigits: 3 });
const tenths = numberFormat({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
const cents = numberFormat({ minimumFractionDigits: 2, maximumFractionDigits: 2 });

export const whole = numberFormat({ maximumFractionDigits: 0 });
export const compact = numberFormat({ notation: "compact", maximumSignificantDigits: 2 });
export const percent = numberFormat({ style: "percent" });
export const rate = (value) => (value > 0 && value < 10 ? tenths(value) : whole(value));
export const dollars = (value) => `$${value < 100 ? cents(value) : whole(value)}`;
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const clock = (micros) => new Date(micros / 1000).toLocaleTimeString("en-GB");

export function bytes(count) {
  const power = Math.max(0, Math.floor(Math.log2(count) / 10));
  const scaled = count / 1024 ** power;
  return `${power > 0 && scaled < 100 ? tenths(scaled) : whole(scaled)} ${BYTE_UNITS[power]}`;
}

export function latency(micros) {
  if (micros < 1e3) return `${whole(micros)} µs`;
  return micros < 1e6 ? `${threeDigits(micros / 1e3)} ms` : `${threeDigits(micros / 1e6)} s`;
}

export function age(seconds) {
  return seconds < 120 ? `${whole(Math.max(0, seconds))} s` : `${whole(seconds / 60)} min`;
}

export function timestamp(micros) {
  const date = new Date(micros / 1000);
  // A cell's timestamp can lie beyond the last date.
  if (Number.isNaN(date.getTime())) return `${micros} µs`;
  return date.toISOString().replace("T", " ").replace("Z", "");
}

/** Tables of the command line's default instance go by their short names. */
export function shortTableName(name) {
  return name.startsWith(DEFAULT_INSTANCE) ? name.slice(DEFAULT_INSTANCE.length) : name;
}

export const fullTableName = (name) => (name.includes("/") ? name : DEFAULT_INSTANCE + name);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** A name or key, cut short if it is long, with the whole of it as a tooltip. */
export function clipped(text, className = "") {
  const made = element("span", `clipped ${className}`, text);
  made.title = text;
  return made;
}

/** An empty key stands for that end of the table. */
export function keyRange(start, end) {
  const bound = (key, open) => (key ? clipped(key, "key") : element("span", "faint", open));
  const arrow = element("span", "faint", " → ");
  return element("span", "range", bound(start, "start"), arrow, bound(end, "end"));
}

function drawing(className, width, height, paths) {
  const create = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = create("svg");
  svg.setAttribute("class", className);
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("aria-hidden", "true");
  for (const [name, outline] of Object.entries(paths)) {
    const path = svg.appendChild(create("path"));
    path.setAttribute("class", name);
    path.setAttribute("d", outline);
  }
  return svg;
}

export function sparkline(values) {
  const top = Math.max(...values) || 1;
  const width = Math.max(1, values.length - 1);
  const line = values.map((value, at) => `${at},${1 - value / top}`).join(" ");
  const paths = values.length > 1 ? { area: `M0,1 ${line} V1`, line: `M${line}` } : {};
  return drawing("sparkline", width, 1, paths);
}

export function bar(fraction) {
  return drawing("bar", 1, 1, { filled: `M0,0 H${fraction} V1 H0` });
}

/** Shows `text` in `notice`, or hides it if there is none. */
export function notify(notice, text = "", tone = "") {
  fill(notice, [new Text(text)]);
  notice.className = `notice ${tone}`;
  notice.hidden = !text;
}

/** Replaces only what differs, so that a refresh keeps selections, tooltips and open menus. */
export function fill(parent, children) {
  children.forEach((child, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(child);
    else if (old.cloneNode().isEqualNode(child.cloneNode())) fill(old, [...child.childNodes]);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}
