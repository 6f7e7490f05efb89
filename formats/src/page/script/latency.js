// Every request's latency against time, above the stalls, the throttling and the processes.

const PLOT_HEIGHT = 220;

const chart = new Timeline(byId("latency"), {
  keys: ["time", "dot"],
  label: "Latency over time",
  how: "Click a dot to open it, and drag to zoom. Keys: arrows select, Enter opens, + and − zoom.",
});

const momentOf = (time) => ["start", `${clock(time.start, 1e3)} UTC`];

function describeRequest({ request }) {
  const latencies = request.latencies.map((ns, index) => (ns > 0 || !index) && [LATENCIES[index].toLowerCase(), duration(ns)]);
  return {
    title: request.name,
    facts: [latencies[0], request.typical && ["typical", duration(request.typical)], ...latencies.slice(1), momentOf(request), troubleOf(request) && ["cause", troubleOf(request)]],
    actions: () => linkTo(request, "Open it"),
  };
}

function describeIncident(incident) {
  const { name, process, trace, start, end } = incident;
  return {
    title: name,
    facts: [["duration", duration(end - start)], momentOf(incident), process !== null && ["process", processTitle(process)]],
    actions: () => trace && linkToTrace(trace, incident, "Open what it delayed"),
  };
}

const INCIDENT_LANES = [["stall", "Stalls", "stall"], ["cpu", "CPU throttled", "throttled"], ["gpu", "GPU throttled", "throttled"], ["window", "Kernels recorded", "window"]];

// A lane for each kind that `some` has.
function incidentLanes(some, titleOf = (title) => title) {
  return INCIDENT_LANES.flatMap(([kind, title, look]) => {
    const items = some.filter((it) => it.kind === kind).map((it) => ({ ...it, look, describe: describeIncident, open: it.trace ? openTrace : undefined }));
    return items.length ? [{ title: titleOf(title, kind), rows: [items], floor: 4 }] : [];
  });
}

function describeProcess({ process, replaces, start, end }) {
  const before = replaces !== null && ["restart", `its first span came after the last of ${processTitle(replaces)}`];
  return { title: processTitle(process), facts: [["first span", `${clock(start)} UTC`], ["last span", `${clock(end)} UTC`], before] };
}

// Processes that ran together, and were replaced together, are one server's restart.
function restarts() {
  const old = (it) => lifetimes.find((other) => other.process === it.replaces), all = lifetimes.filter((it) => it.replaces !== null);
  const wereTogether = (a, b) => overlap(a, b) > 0 && overlap(old(a), old(b)) > 0 && a.start > old(b).end;
  return all.filter((it, index) => !all.slice(0, index).some((earlier) => wereTogether(earlier, it)));
}

function circle(x, y, radius) {
  const path = new Path2D();
  path.arc(x, y, radius, 0, 2 * Math.PI);
  return path;
}

// The axis is logarithmic where latencies differ much.
function scatter(group, metric, dots, cells, min_ns) {
  const { max_ns, p50_ns, p99_ns } = group.latencies[metric], isLog = max_ns > 8 * min_ns;
  const warp = isLog ? Math.log1p : (ns) => ns, [low, high] = [isLog ? warp(min_ns) : 0, warp(Math.max(1, max_ns))];
  const yOf = (ns) => 8 + (PLOT_HEIGHT - 16) * (1 - clamp((warp(ns) - low) / (high - low), 0, 1));
  const step = roundStep(max_ns / 5);
  const ticks = isLog ? [1, 3, 2, 5].flatMap((first) => Array.from({ length: 19 }, (_, power) => first * 10 ** power)) : [0, 1, 2, 3, 4, 5].map((it) => it * step);

  const draw = (pen, { top }, paint) => {
    const { margin, width, view } = chart, taken = [];
    for (const ns of ticks.filter((ns) => ns <= max_ns && (!isLog || ns >= min_ns))) {
      if (taken.some((y) => Math.abs(y - yOf(ns)) < 22)) continue;
      taken.push(yOf(ns));
      paint("rule", margin, Math.round(top + yOf(ns)), width - margin, 1);
      pen.fillStyle = chart.colour("quiet");
      pen.fillText(ns ? duration(ns, isLog ? ns : step) : "0", 0, top + yOf(ns));
    }
    const most = cells.reduce((most, cell) => Math.max(most, cell.count), 1);
    for (const cell of cells.filter((it) => overlap(it, view) >= 0)) {
      const [left, upper, lower] = [Math.max(margin, chart.xOf(cell.start)), yOf(2 ** ((cell.level + 1) / 8)), yOf(2 ** (cell.level / 8))];
      pen.globalAlpha = 0.2 + 0.5 * Math.sqrt(cell.count / most);
      paint("ordinary", left, top + upper, Math.max(1, chart.xOf(cell.end) - left), Math.max(2, lower - upper));
    }
    const inView = dots.map((row) => row.filter((it) => view.start <= it.start && it.start <= view.end));
    const [only, radius, size] = [address.get("only"), inView[1].length > 2000 ? 1 : inView[1].length > 200 ? 2 : 3, inView[0].length > 500 ? 2 : 4];
    for (const dot of [...inView[1], ...inView[0]]) {
      const [x, y] = [chart.xOf(dot.start), top + yOf(dot.ns)];
      pen.globalAlpha = only && !isOfFamily(dot.request, only) ? 0.25 : dot.look === "ordinary" ? 0.6 : 1;
      pen.strokeStyle = pen.fillStyle = chart.colour(dot.look);
      pen.lineWidth = size / 2.2;
      if (dot.look === "failed") pen.stroke(new Path2D(`M${x - size} ${y - size}L${x + size} ${y + size}M${x + size} ${y - size}L${x - size} ${y + size}`));
      else if (dot.look === "slow") pen.fill(new Path2D(`M${x} ${y - size - 0.5}L${x + size + 0.5} ${y}L${x} ${y + size + 0.5}L${x - size - 0.5} ${y}z`));
      else if (radius === 1) pen.fillRect(x - 1, y - 1, 2, 2);
      else pen.fill(circle(x, y, radius));
    }
    Object.assign(pen, { globalAlpha: 1, lineWidth: 1 });
    for (const [label, ns, lift] of [["p50", p50_ns, 8], ["p99", p99_ns, -7]]) {
      const y = Math.round(top + yOf(ns));
      paint("quiet", margin, y, width - margin, 0.6);
      paint("card", width - 26, y + lift - 6, 26, 12);
      pen.fillStyle = chart.colour("ink");
      pen.fillText(label, width - 24, y + lift);
    }
    const shown = chosenRequest();
    if (shown?.group && group.has(shown.group) && view.start <= shown.start && shown.start <= view.end && (shown.latencies[metric] || !metric)) {
      pen.strokeStyle = chart.colour("ink");
      pen.stroke(circle(chart.xOf(shown.start), top + yOf(shown.latencies[metric]), 8));
    }
  };
  return { height: PLOT_HEIGHT, yOf: (dot) => yOf(dot.ns), draw };
}

function showLatency() {
  const group = chosenGroup(), known = [0, 1, 2, 3].filter((metric) => group.latencies[metric].calls);
  const metric = known.find((it) => String(it) === address.get("metric")) ?? 0, times = group.latencies[metric];
  fill(byId("metric"), known.map((it) => element("option", { value: it, selected: it === metric }, LATENCIES[it])));
  byId("metric").hidden = known.length < 2;

  const dots = [[], []], open = ({ request }) => openRequest(request);
  for (const request of requests.filter((it) => group.has(it.group) && (it.latencies[metric] || !metric))) {
    const look = request.cause ? "slow" : request.failure ? "failed" : "ordinary", { start } = request;
    dots[Number(look === "ordinary")].push({ request, start, end: start, ns: request.latencies[metric], look, isPoint: true, describe: describeRequest, open });
  }
  const [column, allCells] = data.density;
  const cells = allCells.filter(([number, latency]) => latency === metric && group.has(groupsByNumber.get(number)))
    .map(([, , start, level, count]) => ({ start, end: start + column, level, count }));
  const figures = ["p50", "p99", "max"].map((name) => `${name} ${duration(times[`${name}_ns`])}`);
  const sampled = cells.length > 0 && `${count(sum(cells, (it) => it.count))} have no dot, and are shaded`;
  const shortest = data.shortest_stall > 0 && `stalls of up to ${duration(data.shortest_stall)} may be left out`;
  // A few that returned at once must not squeeze all others.
  const all = [...dots.flat(), ...cells.map(({ level, count }) => ({ ns: 2 ** (level / 8), count }))].sort((a, b) => a.ns - b.ns);
  let seen = 0;
  const first = all.find((it) => (seen += it.count ?? 1) > times.calls / 100)?.ns;
  const floor = first > 4 * times.min_ns ? first / 2 : times.min_ns;
  const raised = floor > times.min_ns && times.max_ns > 8 * floor && `those under ${duration(floor)} are drawn at the bottom`;
  byId("percentiles").textContent = [counted(times.calls, group.kind), ...figures, raised, sampled, shortest].filter(Boolean).join(" · ");

  const processes = pack(lifetimes.map((it) => ({ ...it, name: processTitle(it.process), look: "process", describe: describeProcess })));
  const margin = (wholeRun.end - wholeRun.start) / 100;
  chart.show({
    whole: { start: wholeRun.start - margin, end: wholeRun.end + margin },
    lanes: [
      { title: LATENCIES[metric], rows: dots, plot: scatter(group, metric, dots, cells, floor) },
      ...incidentLanes(incidents),
      ...(lifetimes.length > 1 ? [{ title: "Processes", rows: processes, rowHeight: processes.length > 3 ? Math.max(3, 60 / processes.length) : 15 }] : []),
    ],
    marks: restarts().map((it) => ({ time: it.start, label: "restart" })),
  });
}

