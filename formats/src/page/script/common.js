// What the parts of the page share. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const text = (id) => data.texts[id];

// Properties with a hyphen are attributes. Children that are empty or false are left out.
function element(tag, properties, ...children) {
  const made = document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-")) made.setAttribute(key, value);
    else made[key] = value;
  }
  return fill(made, ...children);
}

function fill(parent, ...children) {
  parent.replaceChildren(...children.flat().filter(Boolean));
  return parent;
}

const button = (label, onclick, properties = {}) => element("button", { onclick, ...properties }, label);
const quiet = (...children) => element("p", { className: "quiet" }, ...children);
const pairs = (all) => element("dl", {}, all.filter(Boolean).flatMap(([key, value]) => [element("dt", {}, key), element("dd", {}, value)]));
const stackOf = (frames) => frames?.length > 0 && element("ul", { className: "stack", tabIndex: 0, "aria-label": "Stack, innermost first" }, frames.map((id) => element("li", {}, text(id))));

function shareBar(part, whole, label = percent(part, whole), tint = "slow") {
  const bar = element("span", { className: "share" }, label);
  bar.style.setProperty("--share", `${100 * part / Math.max(1, whole)}%`);
  bar.style.setProperty("--tint", `var(--${tint})`);
  return bar;
}

const thousands = new Intl.NumberFormat("en-US");
const count = (number) => thousands.format(number);
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const capital = (words) => words[0].toUpperCase() + words.slice(1);
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const least = (items, of) => items.reduce((best, item) => (best === undefined || of(item) < of(best) ? item : best), undefined);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

function percent(part, whole) {
  const value = 100 * part / Math.max(1, whole);
  return `${value.toFixed(value > 0 && value < 0.95 ? 1 : 0)}%`;
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    groups.get(key)?.push(item) ?? groups.set(key, [item]);
  }
  return groups;
}

// With `step`, it has as many digits as tell it from a time that is so much later.
function duration(ns, step) {
  const size = Math.abs(ns), seconds = Math.floor(size / 1e9);
  if (!step && seconds >= 3600) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  if (!step && seconds >= 1000) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([scale]) => size >= scale * 0.9995) ?? [1, "ns"];
  const digits = step ? Math.ceil(-Math.log10(step / scale) - 1e-9) : (size < 99.95 * scale) + (size < 9.995 * scale);
  return `${(ns / scale).toFixed(scale === 1 ? 0 : Math.max(0, digits))} ${unit}`;
}

// The page's one clock is UTC. A time is in nanoseconds since `data.origin`.
function utc(time, step = 1e6) {
  const seconds = Math.floor(time / 1e9), digits = clamp(Math.ceil(9 - Math.log10(step) - 1e-9), 0, 9);
  const fraction = String(Math.floor(time - seconds * 1e9)).padStart(9, "0").slice(0, digits);
  return new Date(1000 * (data.origin + seconds)).toISOString().slice(0, 19).replace("T", " ") + (digits ? `.${fraction}` : "");
}
const clock = (time, step) => utc(time, step).slice(11);

// Rows in which no two items overlap by more than the `slack` of the later one, a share of its length. Items come by their starts.
function pack(items, firstRow = () => 0, slack = () => 0, most = 40) {
  const rows = [], last = most - 1;
  for (const item of items) {
    item.row = Math.min(firstRow(item), last);
    while (item.row < last && rows[item.row]?.at(-1)?.end > item.start + slack(item) * (item.end - item.start)) item.row++;
    while (rows.length <= item.row) rows.push([]);
    rows[item.row].push(item);
  }
  return rows;
}

// Heads of columns that sort. `order` is a column's key, with a minus for the largest first.
function sortingHead(columns, order, sortBy) {
  const head = ({ key, title, className = "", isText }) => {
    const [first, second] = isText ? [key, `-${key}`] : [`-${key}`, key];
    const cell = element("th", { className, scope: "col" }, title && button(title, () => sortBy(order === first ? second : first), { "data-key": key }));
    if (order === key || order === `-${key}`) cell.setAttribute("aria-sort", order === key ? "ascending" : "descending");
    return cell;
  };
  return element("thead", {}, element("tr", {}, columns.map(head)));
}

const collator = new Intl.Collator("en", { numeric: true });
function sorted(items, columns, order) {
  const column = columns.find(({ key }) => order === key || order === `-${key}`);
  if (!column) return items;
  const sign = order === column.key ? 1 : -1, compare = column.isText ? collator.compare : (a, b) => a - b;
  return items.map((item) => [column.value(item), item]).sort(([a], [b]) => sign * compare(a, b)).map(([, item]) => item);
}

// Fills `parent` again, and gives the focus back to the control that had it.
function refill(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(parent, ...children);
  if (key) [...parent.querySelectorAll("[data-key]")].find((it) => it.dataset.key === key)?.focus({ preventScroll: true });
}

// A key with one of these is the browser's.
const hasModifier = (event) => event.ctrlKey || event.metaKey || event.altKey;

