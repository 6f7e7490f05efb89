// The lanes of a waterfall: a request's own spans, and what ran meanwhile.

const MOST_LANES = 64, MOST_ROWS = 300;
const PHASE_LOOKS = new Map([["prefill", "prefill"], ["recompute", "prefill"], ["queue", "waiting"], ["preempted", "waiting"], ["behind a step", "waiting"]]);
const lookOfPhase = (phase) => PHASE_LOOKS.get(phase) ?? "decode";
const LINK_LABELS = new Map([["step", "Open its step"], ["culprit", "Open the one at fault"], ["last_rank", "Open the last rank"], ["first_rank", "Open the first rank"]]);

function describeSpan(span) {
  const { name, parent, launch, launched, links, stack } = span, own = { start: span.start - span.shift, end: span.end - span.shift };
  const jump = (label) => button([label, " ", element("kbd", {}, "l")], () => waterfall.jump(span));
  const others = links.map(([reason, trace]) => linkToTrace(text(trace), own, LINK_LABELS.get(text(reason)) ?? `Open trace ${text(trace).slice(0, 8)}`));
  return {
    title: name, stack,
    facts: [
      ["duration", duration(span.end - span.start)], momentOf(own), span.scope && ["domain", text(span.scope)], parent && ["parent", parent.name],
      launch && ["launched by", `${launch.name}, ${duration(Math.max(0, span.start - launch.start))} earlier`],
      launched.length && ["launched", launched.length > 1 ? `${launched[0].name} and ${count(launched.length - 1)} more` : launched[0].name],
    ],
    more: () => fieldsOf(span),
    actions: () => [span.partner && jump(launch ? "Go to its launch" : "Go to what it launched"), ...others],
  };
}

// Within a process: its threads, its stalls, and then its device. Ranks come in their order.
function spanLanes(request, shift) {
  const spans = spansOf(request, shift);
  for (const span of spans) {
    span.look = span.kind === "turn" ? lookOfPhase(span.name) : span.kind === "failed" ? "error" : span.kind;
    span.tied = span.launch ? [span.launch] : span.launched;
    span.describe = describeSpan;
    span.partner = span.launch ?? span.launched[0];
  }
  const extent = spans.reduce((all, it) => ({ start: Math.min(all.start, it.start), end: Math.max(all.end, it.end) }), { start: request.start + shift, end: request.end + shift });
  const byLane = grouped(spans, (span) => span.lane), leftOut = new Map(request.held.left_out_work.map(([lane, ...bins]) => [lane, bins]));
  const all = [...new Set([...byLane.keys(), ...leftOut.keys()])];
  const weights = new Map(all.map((id) => [id, id === spans[0].lane ? Infinity : sum(byLane.get(id) ?? [], (it) => it.end - it.start)]));
  const lanes = all.sort((a, b) => weights.get(b) - weights.get(a)).slice(0, MOST_LANES).map((id) => {
    const [kind, place] = data.lanes[id] === "tasks" ? ["tasks", -1] : Object.entries(data.lanes[id])[0], [process, detail] = [place].flat();
    const isWork = kind === "stream" || kind === "timed", [width, bins] = leftOut.get(id) ?? [1, []];
    const rows = pack(byLane.get(id) ?? [], (span) => (span.parent?.lane === id ? (span.parent.row ?? 0) + 1 : 0), (span) => (isWork || span.kind === "turn" ? 0.5 : 0), MOST_ROWS);
    return {
      process, extent, isDevice: kind === "stream", rows: rows.length ? rows : [[]], rowHeight: clamp(Math.floor(600 / rows.length), 2, ROW), floor: kind === "stalls" ? 4 : undefined,
      order: [process < 0 ? -1 : data.processes[process]?.[1] ?? -1, process, ["tasks", "thread", "stalls", "timed", "stream"].indexOf(kind)],
      title: { tasks: capital(request.group.kind), thread: `Thread ${detail}`, stalls: "Stalls" }[kind] ?? text(detail) + (kind === "timed" ? " · markers" : ""),
      bins: bins.map(([offset, ns]) => ({ ...timeOf([request.start + shift + offset, width]), share: ns / width })),
      looks: bins.length ? ["left-out"] : [],
    };
  });
  lanes.sort((a, b) => a.order.map((it, place) => it - b.order[place]).find(Boolean) ?? collator.compare(a.title, b.title));
  const processes = new Set(lanes.map((lane) => lane.process).filter((it) => it >= 0));
  for (const lane of lanes.filter((it) => it.process >= 0)) {
    const rank = data.processes[lane.process]?.[1] ?? null;
    if (rank !== null) lane.title = `rank ${rank} · ${lane.title}`;
    else if (processes.size > 1) lane.title = `${processTitle(lane.process)} · ${lane.title}`;
  }
  const notes = [
    all.length > MOST_LANES && `Only the ${MOST_LANES} busiest of its ${count(all.length)} lanes are drawn.`,
    lanes.some((lane) => lane.rows.length === MOST_ROWS) && `A lane has ${MOST_ROWS} rows at most, so spans overlap in the last.`,
  ];
  return { lanes, extent, notes, stalls: new Set(spans.filter((it) => it.kind === "stall").map((it) => `${it.end} ${it.name}`)) };
}

const heightOfRows = (rows) => (rows.length <= 12 ? 15 : clamp(Math.floor(240 / rows.length), 3, 9));
const runsIn = (step) => runs.filter((run) => run.first <= step.index && step.index < run.first + run.count);
const runInWords = ({ phase, tokens }) => (tokens > 1 ? `${phase}, ${counted(tokens, "token")}` : phase);

function describeStep(step) {
  const members = runsIn(step).sort((a, b) => b.tokens - a.tokens), served = members.filter((it) => it.phase !== "queue");
  const member = (run) => [linkToTrace(run.trace, step, `trace ${run.trace.slice(0, 8)}`), runInWords(run) + (run.trace === step.shown ? " (this one)" : "")];
  return {
    title: step.name,
    facts: [["duration", duration(step.end - step.start)], momentOf(step), ["members", count(served.length)], served[0]?.tokens && ["tokens", count(sum(served, (it) => it.tokens))]],
    more: () => members.map(member),
    actions: () => linkToTrace(step.trace, step, "Open this step"),
  };
}

function describeRun(run) {
  return {
    title: `trace ${run.trace}`,
    facts: [["in each step", runInWords(run)], ["steps", count(run.count)], ["duration", duration(run.end - run.start)], momentOf(run)],
    actions: () => linkToTrace(run.trace, run, "Open this request"),
  };
}

// The steps of the servers that `request` was in, and a row for each other member. Those in `blamed` come first.
function batchLanes(request, time, blamed) {
  const isOwn = (it) => it.trace === request.trace && overlap(it, request) >= 0;
  const servers = new Set([...runs.filter(isOwn), ...steps.filter(isOwn)].map((it) => it.process));
  return [...servers].flatMap((process) => {
    const isDuring = (it) => it.process === process && overlap(it, time) > 0;
    const during = runs.filter(isDuring), prefills = new Set();
    for (const run of during.filter((it) => lookOfPhase(it.phase) === "prefill")) {
      for (let step = run.first; step < run.first + run.count; step++) prefills.add(step);
    }
    const stepItems = steps.filter(isDuring).map((step) => ({
      ...step, look: prefills.has(step.index) ? "prefill" : "decode", isBlamed: blamed.has(step.trace), shown: request.trace, describe: describeStep, open: openTrace,
    }));
    const mates = [...grouped(during.filter((it) => it.trace !== request.trace), (it) => it.trace).values()].map((own) => ({
      start: own[0].start, end: own.at(-1).end, isBlamed: blamed.has(own[0].trace),
      items: own.map((run) => ({ ...run, name: `${run.trace.slice(0, 8)} ${runInWords(run)}`, look: lookOfPhase(run.phase), isBlamed: blamed.has(run.trace), describe: describeRun, open: openTrace })),
    }));
    const rows = [true, false].flatMap((first) => pack(mates.filter((it) => it.isBlamed === first).sort((a, b) => a.start - b.start), undefined, undefined, MOST_ROWS));
    const title = request.group.kind === "batch step" ? "Members" : "Batch mates", prefix = servers.size > 1 ? `${processTitle(process)} · ` : "";
    const mateRows = rows.map((row) => row.flatMap((mate) => mate.items).sort((a, b) => a.start - b.start));
    return [
      { title: `${prefix}Batch steps`, rows: pack(stepItems, undefined, () => 0.5), isShaded: true },
      { title: prefix + title, rows: mateRows, rowHeight: heightOfRows(rows), isShaded: true },
    ].filter((lane) => lane.rows.length);
  });
}

// With no batch steps to go by: all else that ran then, and the longest of it if there is much.
function neighbourLanes(request, time) {
  const during = requests.filter((it) => it !== request && overlap(it, time) > 0);
  const longest = during.sort((a, b) => overlap(b, time) - overlap(a, time)).slice(0, 1000).sort((a, b) => a.start - b.start);
  const open = (item) => openRequest(item.request);
  const items = longest.map((it) => ({ request: it, start: it.start, end: it.end, name: it.name, look: it.failure ? "error" : "other", describe: describeRequest, open }));
  const rows = pack(items);
  return during.some((it) => overlap(it, request) > 0) ? [{ title: "Other traces", rows, rowHeight: heightOfRows(rows), isShaded: true }] : [];
}

