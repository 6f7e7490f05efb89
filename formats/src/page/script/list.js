// The list of requests: search, filters and sorting.

const LIST_ROWS = 100;
let listed = [], listRows = new Map();

const COMPARISONS = { "=": (a, b) => a === b, "<": (a, b) => a < b, ">": (a, b) => a > b, "<=": (a, b) => a <= b, ">=": (a, b) => a >= b };
const UNITS = { ns: 1, us: 1e3, µs: 1e3, ms: 1e6, s: 1e9 };
let fieldKeys;

// A field reads `key=value`. The end of a key stands for the shortest one that has it.
function fullKey(end) {
  fieldKeys ??= [...new Set([...new Set(requests.flatMap((it) => it.fields))].map((id) => text(id).split("=")[0].toLowerCase()))];
  return least(fieldKeys.filter((key) => key === end || key.endsWith(`.${end}`)), (key) => key.length);
}

// The test of a request that one word of the search stands for.
function testOf(word, candidates) {
  const [, end, sign, wanted] = /^([^=<>]+)(=|[<>]=?)(.*)$/.exec(word) ?? [], key = sign && fullKey(end);
  if (end === "duration" && !key) return (it) => COMPARISONS[sign](it.latencies[0], parseFloat(wanted) * (UNITS[wanted.replace(/[\d.]/g, "")] ?? 1e9));
  const meets = (field) => {
    if (!key) return field.includes(word);
    const [own, value] = field.split(/=(.*)/);
    return own === key && (sign === "=" ? value === wanted : COMPARISONS[sign](Number(value), Number(wanted)));
  };
  const [known, digits] = [new Map(), traceDigits(word)], ofTrace = new Set(digits?.length >= 4 ? withDigits(digits, candidates) : []);
  const fieldMeets = (id) => known.get(id) ?? known.set(id, meets(text(id).toLowerCase())).get(id);
  return (it) => ofTrace.has(it) || it.fields.some(fieldMeets) || `${it.name} ${troubleOf(it)}`.toLowerCase().includes(word);
}

function matching(query) {
  const words = query.toLowerCase().replace(/\s*(=|[<>]=?)\s*/g, "$1").split(/\s+/);
  return words.reduce((found, word) => found.filter(testOf(word, found)), requests);
}

// A field that nearly all of a name have alike says nothing of any.
const fieldCounts = new Map(groups.map((group) => [group, new Map()]));
for (const { group, fields } of requests) {
  const counts = fieldCounts.get(group);
  for (const id of ["all", ...fields]) counts.set(id, (counts.get(id) ?? 0) + 1);
}
const isUsual = (id, { group }) => fieldCounts.get(group).get(id) > Math.max(1, 0.9 * fieldCounts.get(group).get("all"));

function listColumns(all) {
  const time = (ns) => (ns ? duration(ns) : "");
  const latency = (index, title) => ({ key: `latency${index}`, title, className: index ? "optional" : "", value: (it) => it.latencies[index] ?? 0, cell: (it) => (index ? time : duration)(it.latencies[index]) });
  const fields = (it) => it.fields.filter((id) => !isUsual(id, it)).map((id) => text(id).replace(/^[^=]*\.(?=[^=.]+=)/, "")).join("  ");
  const has = (test, ...columns) => (all.some(test) ? columns : []), hasTrouble = all.some((it) => it.cause || it.failure);
  return [
    { key: "start", title: "Start, UTC", className: "text", value: (it) => it.start, cell: (it) => linkTo(it, clock(it.start)) },
    { key: "trace", title: "Trace", className: "text id optional", isText: true, value: (it) => it.trace, cell: (it) => it.trace.replace(/^0{8,}(?=.)/, "…").slice(0, 8) },
    ...has((it) => it.name !== all[0].name, { key: "name", title: "Name", className: "text optional", isText: true, value: (it) => it.name }),
    latency(0, "Duration"),
    ...has((it) => it.typical, { key: "typical", title: "Typical", className: "optional", value: (it) => it.typical, cell: (it) => time(it.typical) }),
    ...has((it) => it.extra, { key: "extra", title: "Extra", value: (it) => it.extra, cell: (it) => it.extra > 0 && `+${duration(it.extra)}${it.wait ? "*" : ""}` }),
    ...has((it) => it.latencies[1], latency(1, "First token"), latency(2, "Longest gap")),
    ...has(() => hasTrouble, { key: "cause", title: "Cause", className: "text cause-cell", isText: true, value: troubleOf }),
    { key: "fields", title: all.some(fields) ? "Fields" : "", className: `text rest quiet${hasTrouble ? " optional" : ""}`, isText: true, value: fields },
  ];
}

function listRow(request, columns) {
  const cells = columns.map(({ key, className = "", value, cell = value, isText }) => {
    const look = key !== "cause" ? "" : request.cause ? "slow" : "failed";
    return element("td", { className: `${className} ${look}`, title: isText ? value(request) : "" }, cell(request));
  });
  // A click in the row leaves the list in view, and its link goes to the request.
  return element("tr", { onclick: (event) => event.target.tagName !== "A" && go(opening(request)) }, cells);
}

function showList(limit = LIST_ROWS) {
  const [group, query, only, time] = [chosenGroup(), address.get("q")?.trim(), address.get("only"), timeIn("time")];
  if (byId("search").value.trim() !== (query ?? "")) byId("search").value = query ?? "";
  // A search looks everywhere.
  const all = query ? matching(query) : requests.filter((it) => group.has(it.group) && (!only || isOfFamily(it, only)) && (!time || overlap(it, time) >= 0));
  const columns = listColumns(all), order = address.get("sort");
  const byWeight = (a, b) => (a.group.kind !== group.kind) - (b.group.kind !== group.kind) || b.extra - a.extra || !a.failure - !b.failure || b.latencies[0] - a.latencies[0];
  listed = sorted([...all].sort(byWeight), columns, order);
  listRows = new Map(listed.slice(0, limit).map((request) => [request, listRow(request, columns)]));
  const head = sortingHead(columns, order, (sort) => go({ sort }));
  refill(byId("list"), all.length > 0 && element("table", {}, head, element("tbody", { onkeydown: moveInList }, [...listRows.values()])));

  byId("list-title").textContent = query ? `Found: ${count(all.length)}` : `${capital(group.kind)}s: ${count(all.length)}`;
  const chip = (label, changes) => button(`${label} ✕`, () => (go(changes), byId("search").focus()), { "aria-pressed": true, title: "Remove this filter" });
  const cause = causes.find((it) => it.family === only);
  fill(byId("filters"), !query && [only && chip(cause?.title ?? only, { only: undefined }), time && chip(`${clock(time.start)} to ${clock(time.end)}`, { time: undefined })]);
  const unlisted = sum(data.density[1].filter(([number, latency]) => !latency && (query || group.has(groupsByNumber.get(number)))), (cell) => cell[4]);
  const digits = query && !all.length && traceDigits(query);
  const more = () => {
    showList(limit + 5 * LIST_ROWS);
    listRows.get(listed[limit]).querySelector("a").focus();
  };
  fill(
    byId("list-note"),
    query && !all.length && "Nothing matches. The search covers trace ids, names, causes, and the fields of roots and generations. ", digits?.length >= 4 && [linkTo({ trace: digits }, `Look for trace ${digits}`), ". "],
    all.length > limit && [button(`Show more of the other ${count(all.length - limit)}`, more), " "],
    [...listRows.keys()].some((it) => it.wait) && "* The extra time of one wait for tokens, and not of the whole. ",
    unlisted > 0 && `${count(unlisted)} more are counted, but not listed.`,
  );
  markListed();
}

// Only one link of the list is a stop for Tab. The arrows reach the others.
function markListed() {
  const chosen = chosenRequest(), stop = listRows.has(chosen) ? chosen : listed[0], list = byId("list");
  for (const [request, row] of listRows) {
    row.setAttribute("aria-current", request === chosen);
    row.querySelector("a").tabIndex = request === stop ? 0 : -1;
  }
  const [row, box] = [listRows.get(chosen)?.getBoundingClientRect(), list.getBoundingClientRect()];
  if (row && (row.top < box.top + 26 || row.bottom > box.bottom)) list.scrollTop += row.top - box.top - 70;
}

function moveInList(event) {
  const row = event.target.closest("tr"), body = row.parentNode;
  const next = { ArrowDown: row.nextSibling ?? row, ArrowUp: row.previousSibling ?? row, Home: body.firstChild, End: body.lastChild }[event.key];
  if (!next || hasModifier(event)) return;
  event.preventDefault();
  next.querySelector("a").focus();
}

function openNeighbour(way) {
  const next = listed[listed.indexOf(chosenRequest()) + way];
  if (next) openRequest(next);
}

byId("search").oninput = (event) => (address.has("q") ? adjust : go)({ q: event.target.value });
byId("search").onkeydown = (event) => {
  const query = event.target.value.trim(), first = query && (listed[0] ?? (traceDigits(query)?.length >= 4 && { trace: traceDigits(query) }));
  if (event.key === "Enter" && first) openRequest(first);
};

