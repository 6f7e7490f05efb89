// The data as objects. `data.rs` and `spans.rs` say what each place in a list holds.

const LATENCIES = ["Duration", "Time to first token", "Longest gap between tokens", "Mean gap between tokens"];

const groups = data.groups.map((group, index) => ({
  ...group, index,
  count: group.latencies[0].calls,
  name: group.name === null ? undefined : text(group.name),
  has: (other) => (group.number === null ? other.kind === group.kind : other.number === group.number),
}));
const groupsByNumber = new Map(groups.map((group) => [group.number, group]));

const causes = data.causes.map(({ group, words, ...rest }) => {
  const [title, name, hint] = words.map(text);
  // Failures are listed by their errors, and slow requests by their kinds of cause and the cures.
  const family = `${title}: ${rest.kind === "slow" ? hint : name}`;
  return { ...rest, group: groupsByNumber.get(group), title: title || "Not explained", isUnexplained: !title, name, hint, family };
});

const requests = data.rows.map(([number, name, trace, start, latencies, typical, fields, trouble], index) => {
  const group = groupsByNumber.get(number);
  return {
    index, group, start, latencies, typical, fields,
    trace: text(trace), name: text(name), end: start + latencies[0],
    extra: trouble?.extra ?? 0, wait: trouble?.wait, error: text(trouble?.error ?? 0),
    cause: causes[trouble?.cause], failure: causes[trouble?.failure], held: undefined,
  };
});
for (const held of data.held) requests[held.row].held = held;
const requestsByTrace = grouped(requests, (request) => request.trace);

const overlap = (a, b) => Math.min(a.end, b.end) - Math.max(a.start, b.start);
const timeOf = ([start, length]) => ({ start, end: start + length });

// The request of a trace that has the most of some time.
const requestOf = (trace, time) => least(requestsByTrace.get(trace) ?? [], (request) => -overlap(request, time));

const causeInWords = (cause) => (cause.name ? `${cause.title}: ${cause.name}` : cause.title);
const errorOf = ({ failure, error }) => failure && causeInWords({ ...failure, name: error || failure.name });
const troubleOf = (request) => [request.cause && causeInWords(request.cause), errorOf(request)].filter(Boolean).join("; ");

function processTitle(number) {
  const [title, rank] = data.processes[number] ?? [0, null];
  return rank === null ? text(title) : `rank ${rank} · ${text(title)}`;
}

const incidents = data.incidents.map(([kind, time, name, process, trace]) => ({ kind, ...timeOf(time), name: text(name), process, trace: text(trace) }));
const lifetimes = data.lifetimes.map(([process, time, replaces]) => ({ process, ...timeOf(time), replaces }));
const steps = data.steps.map(([trace, name, process, time], index) => ({ index, trace: text(trace), name: text(name), process, ...timeOf(time) }));
const runs = data.runs.map(([trace, phase, tokens, first, count]) => ({
  trace: text(trace), phase: text(phase), tokens, first, count,
  process: steps[first].process, start: steps[first].start, end: steps[first + count - 1].end,
}));

const wholeRun = [...lifetimes, ...requests].reduce(
  (all, it) => ({ start: Math.min(all.start, it.start), end: Math.max(all.end, it.end) }),
  { start: Infinity, end: -Infinity },
);

// The spans of a held request, moved in time by `shift`.
function spansOf(request, shift) {
  const spans = request.held.spans.map(([shape, parent, launch, offset, length, ...numbers]) => {
    const [kind, lane, [scope, name], fields, stack, links] = data.shapes[shape], start = request.start + offset + shift;
    return { kind, lane, scope, name: text(name), fields, numbers, stack, links, parent, launch, start, end: start + length, shift, launched: [] };
  });
  for (const span of spans) {
    span.parent = span === spans[0] || spans[span.parent] === span ? undefined : spans[span.parent];
    // Where calls are not recorded, the marker stands for the launch.
    span.launch = spans[span.launch] ?? (["kernel", "copy", "timed"].includes(span.kind) ? span.parent : undefined);
    span.launch?.launched.push(span);
  }
  return spans;
}

function fieldsOf({ fields, numbers }) {
  const own = numbers.values();
  return fields.map(([key, value]) => [text(key), value === null ? String(own.next().value) : text(value)]);
}

// The digits of a trace id, of its start, or of the id in a traceparent.
function traceDigits(word) {
  const parts = word.trim().toLowerCase().split("-"), digits = parts.length === 4 ? parts[1] : parts.join("-").replace(/^0x/, "");
  return /^[0-9a-f]{1,32}$/.test(digits) ? digits : undefined;
}

// Jaeger and Tempo show ids without their leading zeros.
function withDigits(digits, items) {
  const whole = digits.padStart(32, "0"), exact = items.filter((it) => it.trace === whole);
  return exact.length ? exact : items.filter((it) => it.trace.startsWith(digits));
}

