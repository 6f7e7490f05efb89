// The latencies, the list of requests and the tables, and what ties them to the waterfall.

const waterfall = new Waterfall(byId("waterfall"));
const lengthOf = (request) => request.duration_ns;
let group, chosen;

// Times are on a logarithmic axis where they differ much. Heights are roots, so that one request shows.
function drawHistogram() {
  const canvas = byId("histogram"), [top, base] = [20, 156];
  const [pen, width] = blank(canvas, base + 22);
  const isLog = group.max_ns > 8 * group.min_ns;
  const [warp, unwarp] = isLog ? [Math.log1p, Math.expm1] : [(ns) => ns, (ns) => ns];
  const slack = Math.max(warp(group.max_ns) - warp(group.min_ns), warp(group.max_ns) * (isLog ? 0 : 0.1), 1) * 0.04;
  const [low, high] = [warp(group.min_ns) - slack, warp(group.max_ns) + slack];
  const xOf = (ns) => (warp(ns) - low) / (high - low) * width;
  // No bin is narrower than the steps in which many durations are counted.
  const finest = group.calls > 256 ? (high - low) / (isLog ? 1 / 32 : group.max_ns / 32) : Infinity;
  const bins = new Array(Math.max(1, Math.floor(Math.min(60, finest)))).fill(0), binWidth = width / bins.length;
  for (const [ns, requests] of group.steps) bins[Math.floor(xOf(ns) / binWidth)] += requests;

  const most = Math.max(...bins);
  pen.fillStyle = colour("accent");
  bins.forEach((requests, index) => {
    const height = requests && Math.max(3, Math.sqrt(requests / most) * (base - top));
    pen.fillRect(index * binWidth, base - height, binWidth - 1, height);
  });
  pen.fillStyle = colour("rule");
  pen.fillRect(0, base, width, 1);

  const labelled = (y) => {
    const taken = [];
    return (text, x) => {
      const size = pen.measureText(text).width, left = Math.max(0, Math.min(x - size / 2, width - size));
      if (taken.some(([from, to]) => left < to + 12 && from < left + size + 12)) return false;
      pen.fillText(text, left, y);
      return taken.push([left, left + size]);
    };
  };
  const [below, above] = [labelled(base + 14), labelled(7)];
  const step = roundStep((high - low) / 6);
  const ticks = isLog
    ? [1, 3].flatMap((first) => Array.from({ length: 19 }, (_, power) => first * 10 ** power))
    : Array.from({ length: 8 }, (_, index) => (Math.ceil(low / step) + index) * step);
  pen.fillStyle = colour("quiet");
  for (const ns of ticks.filter((ns) => ns >= 0 && xOf(ns) >= 0 && xOf(ns) <= width)) {
    if (below(duration(ns, isLog ? ns : step), xOf(ns))) pen.fillRect(xOf(ns), base, 1, 4);
  }
  for (const [text, ns, look] of [["shown", lengthOf(chosen), "failed"], ["p50", group.p50_ns, "ink"], ["p99", group.p99_ns, "ink"]]) {
    pen.fillStyle = colour(look);
    if (above(text, xOf(ns))) pen.fillRect(xOf(ns), 15, 1, base - 15);
  }

  const timeAt = (x) => Math.max(0, unwarp(low + x / width * (high - low)));
  canvas.onpointermove = (event) => {
    const index = Math.floor(event.offsetX / binWidth);
    const [from, to] = [index, index + 1].map((edge) => duration(timeAt(edge * binWidth)));
    showTip(event, ...(bins[index] ? [`${count(bins[index])} from ${from} to ${to}`] : []));
  };
  canvas.onpointerleave = (event) => showTip(event);
  canvas.onclick = (event) => {
    const distance = (request) => Math.abs(xOf(lengthOf(request)) - event.offsetX);
    showRequest(group.requests.reduce((best, request) => (distance(request) < distance(best) ? request : best)));
  };
}

function showRequest(request) {
  chosen = request;
  const spans = unpack(request);
  group.requests.forEach((other) => other.row.setAttribute("aria-selected", other === request));
  byId("request").textContent = `${spans[0].name}, ${duration(lengthOf(request))}`;
  byId("trace").textContent = `trace ${request.trace_id}`;
  byId("left-out").textContent = request.left_out ? `Its ${count(request.left_out)} shortest spans are left out. A .pftrace file has them all.` : "";
  waterfall.show(spans);
  showCauses(request.why, waterfall);
  drawHistogram();
}

function requestRow(request, index) {
  const [kind, , , , fields] = request.spans[0];
  const pairs = fields.flatMap((id, at) => (at % 2 ? [] : [[id, fields[at + 1]].map((id) => data.texts[id])]));
  const own = pairs.filter(([key]) => !/^(thread\.|kernspan\.(async|structure)|event at|link$)/.test(key)).map((pair) => pair.join("="));
  const tags = [index === group.typical && group.calls > 2 && "typical", kind === "failed" && "failed"].filter(Boolean);
  const row = tableRow([
    [...tags.map((tag) => `[${tag}]`), ...own, topCause(request)].filter(Boolean).join("  ") || `trace ${request.trace_id}`,
    new Date(request.start_ms).toISOString().slice(11, 23),
    count(request.spans.length + request.left_out),
    `${(lengthOf(request) / Math.max(1, group.p50_ns)).toFixed(1)}×`,
    duration(lengthOf(request)),
  ]);
  row.tabIndex = 0;
  row.onclick = () => showRequest(request);
  row.onkeydown = (event) => event.key === "Enter" && showRequest(request);
  return (request.row = row);
}

function showGroup(index) {
  group = data.groups[index];
  const figures = ["min", "p50", "p99", "max"].map((name) => `${name} ${duration(group[`${name}_ns`])}`);
  byId("percentiles").textContent = [`${count(group.calls)} ${group.calls === 1 ? "request" : "requests"}`, ...figures].join(" · ");
  const more = group.calls - group.requests.length;
  const unusual = group.unusual ? `${count(group.unusual)} ${group.unusual === 1 ? "is" : "are"} unusual. ` : "";
  byId("choice").textContent = unusual + (more ? `These are the slowest for their kind, with a typical one. The other ${count(more)} are counted, but left out of this page.` : "All of them are on this page.");
  byId("list").replaceChildren(table(["Request", "Start, UTC", "Spans", "Of p50", "Duration"], group.requests.map(requestRow)));
  showRequest(group.requests[group.first]);
}

function profileTable({ title, columns, rows }) {
  const visible = (text) => text.replace(/\p{Cc}/gu, (control) => `\\u{${control.codePointAt(0).toString(16)}}`);
  const wide = (className, text) => element("tr", { className }, element("td", { colSpan: columns.length }, visible(text)));
  const row = (it) => (it.cells ? tableRow(it.cells.map(visible)) : wide(...Object.entries(it)[0]));
  const className = columns.length > 7 ? "wide" : "";
  return element("section", { className }, table([title, ...columns.slice(1).map((column) => column.title)], rows.map(row)));
}

document.title = `${data.title} · kernspan`;
document.body.classList.toggle("incomplete", data.incomplete);
byId("title").textContent = data.title;
byId("headline").textContent = data.headline;
byId("notes").append(...data.notes.map((note) => element("li", {}, note)));
byId("tables").append(...data.tables.map(profileTable));
byId("requests").hidden = !data.groups.length;
if (data.groups.length) {
  byId("group").append(...data.groups.map((it) => element("option", {}, `${data.texts[it.name]} (${count(it.calls)})`)));
  byId("group").onchange = (event) => showGroup(event.target.selectedIndex);
  byId("zoom-in").onclick = () => waterfall.zoom(0.5);
  byId("zoom-out").onclick = () => waterfall.zoom(2);
  byId("zoom-all").onclick = () => waterfall.fit(waterfall.whole);
  onresize = matchMedia("(prefers-color-scheme: dark)").onchange = () => {
    waterfall.draw();
    drawHistogram();
  };
  showGroup(0);
}
