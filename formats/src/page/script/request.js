// One request: why it was slow, and its waterfall beside an ordinary one's.

const waterfall = new Timeline(byId("waterfall"), {
  keys: ["zoom", "span"],
  label: "Waterfall",
  how: "Click a span for its details, and drag or Ctrl+scroll to zoom. Where spans are too thin to draw, a bar's height is the share of time that they fill. Keys: arrows select, Enter zooms or opens, + and − zoom, 0 shows all.",
});

// A request, a batch step that has no row, or only the digits that were asked for.
function chosenRequest() {
  const asked = address.get("trace");
  if (!asked) return firstRequest();
  const digits = traceDigits(asked), found = requestsByTrace.get(digits) ?? (digits ? withDigits(digits, requests) : []);
  if (found.some((it) => it.trace !== found[0].trace)) return { trace: digits, isAmbiguous: true };
  const weight = (it) => -it.latencies[0] / (it.group.kind === "request" ? 1 : 1e9);
  return found[address.get("n") - 1] ?? least(found, weight) ?? (digits && withDigits(digits, steps)[0]) ?? { trace: digits };
}

function chosenFinding(request) {
  const findings = request?.held?.why?.causes ?? [];
  return findings[Number(address.get("cause") ?? (request?.cause ? 1 : 0)) - 1];
}

const timesOf = (finding, request) => finding.times.map(([start, end]) => ({ start: request.start + start, end: request.start + end }));

// Trace ids in a sentence become links.
function withLinks(sentence, time) {
  return sentence.split(/\b([0-9a-f]{32})\b/).map((part, index) => (index % 2 ? linkToTrace(part, time, part.slice(0, 8)) : part));
}

// The traces that a cause leads to, each with what it is to the request.
function leadsOf(finding, request) {
  const [culprit, step] = [finding.culprit, finding.step].map(text), longest = least(timesOf(finding, request), (it) => it.start - it.end);
  const role = (trace) => {
    const kind = requestOf(trace, request)?.group.kind;
    return finding.kind === "rank" && trace === culprit ? "the late rank" : trace === step || kind === "batch step" ? "its step" : `the ${kind ?? "request"} at fault`;
  };
  const traces = [...new Set([culprit, step])].filter((trace) => trace && trace !== request.trace);
  return traces.map((trace) => ({ trace, role: role(trace), other: requestOf(trace, longest ?? request) }));
}

// A stall that stops a whole server is recorded only under the requests that it is known to have held up.
function stallsDuring(finding, request) {
  const times = timesOf(finding, request), whole = sum(times, (it) => it.end - it.start);
  const others = incidents.filter((it) => /^(gc|compile|profiler)\b/.test(it.name) && overlap(it, request) > 0 && !it.name.startsWith(finding.kind));
  const shares = [...grouped(others, (it) => `${it.name}, in ${processTitle(it.process)}`)]
    .map(([name, all]) => [name, Math.min(whole, sum(all, (stall) => sum(times, (time) => Math.max(0, overlap(stall, time)))))]);
  const [name, ns] = least(shares, ([, ns]) => -ns) ?? [];
  return finding.kind !== "rank" && ns > whole / 2 && `For ${percent(ns, whole)} of this time there was also a stall, which may be the deeper cause: ${name}.`;
}

function findingRow(finding, index, request) {
  const isChosen = finding === chosenFinding(request), longest = least(timesOf(finding, request), (it) => it.start - it.end);
  const head = [shareBar(finding.extra, request.held.why.extra), element("span", { className: "figure" }, `+${duration(finding.extra)}`), element("b", {}, text(finding.title))];
  const showMoment = () => {
    waterfall.fitAround(longest);
    waterfall.canvas.focus();
  };
  const leads = leadsOf(finding, request).map(({ trace, role, other }) => linkTo(other ?? { trace }, `Open ${role}`));
  return element(
    "div", { className: "cause" },
    button(head, () => go({ ...opening(request), zoom: address.get("zoom") ?? undefined, cause: isChosen ? 0 : index + 1 }), { "aria-pressed": isChosen, "data-key": `cause${index}` }),
    isChosen && [
      quiet(withLinks(text(finding.evidence), request)),
      element("p", {}, stallsDuring(finding, request)),
      element("p", {}, `Hint: ${text(finding.hint)}`),
      stackOf(finding.stack),
      element("div", { className: "actions" }, longest && button("Zoom to its moment", showMoment), leads),
    ],
  );
}

function verdictOf({ held, group, typical, extra, wait }) {
  if (held?.why) return text(held.why.verdict);
  if (group.kind === "slice") return "This is device work with no marker around it, cut to a length that can be shown.";
  if (!typical) return "";
  if (wait) return `Its ${wait} was ${duration(extra)} more than is typical.`;
  return extra ? `The typical one takes ${duration(typical)}. This is ${duration(extra)} more.` : `It is not unusual. The typical one takes ${duration(typical)}.`;
}

// To a command, a trace id stands for the longest request in the trace.
function commandsFor({ trace, start, end }, verbs) {
  const source = data.source ?? "FILE", isOther = requestsByTrace.get(trace)?.some((it) => it.latencies[0] > end - start);
  const commands = {
    view: [`view ${source} ${trace}`, "writes a page that has it"],
    explain: [`explain ${source} ${trace}`, "says where its time went"],
    convert: [`convert ${source.startsWith("--") ? `${source} ${trace}` : source} trace.pftrace`, "writes every span for Perfetto, where its time finds it among the others of its trace"],
  };
  const line = ([words, purpose]) => element("p", {}, element("code", {}, `kernspan ${words}`), ` ${purpose}.`);
  const needsFile = data.source === null && quiet("That needs a trace file. To have one beside this page, also record with -o trace.otlp.");
  return [...(isOther ? ["convert"] : verbs).map((verb) => line(commands[verb])), needsFile];
}

function whatIsAbsent(request) {
  const { trace, group, held, cause, fields, typical, start, end } = request, say = (words) => element("p", {}, words);
  if (held?.why) return [];
  if (held && cause) return [say("The page lacked the room or the time to work out its causes."), ...commandsFor(request, ["explain"])];
  if (held) return typical > 0 && end - start > 1.1 * typical && data.source !== null && commandsFor(request, ["explain"]);
  if (request.isAmbiguous) return say("Several traces begin with these digits. Give more of the id.");
  if (!trace) return say("That is no trace id. One has up to 32 hexadecimal digits.");
  if (start !== undefined) return [say("The page does not hold its spans."), ...commandsFor(request, ["view", "explain"]), group && pairs(fields.map((id) => text(id).split(/=(.*)/)))];
  if (data.source?.startsWith("--")) return [say("This trace was not fetched for this page."), ...commandsFor(request, ["view"])];
  if (data.density[1].length) return [say("The page lists only a sample of the requests, and this trace is not in it. If it was recorded:"), ...commandsFor(request, ["view"])];
  return say("The page lists every request of its recording, and none is in this trace.");
}

function showRequest() {
  const request = chosenRequest();
  byId("request").hidden = !request;
  if (!request) return;
  const { held, group, start, end, cause } = request, isKnown = start !== undefined;
  const noun = group && group.kind !== "request" ? `${capital(group.kind)}: ` : "";
  byId("request-title").textContent = isKnown ? `${noun}${request.name}, ${duration(end - start)}` : "Not on this page";
  byId("request-place").textContent = [isKnown && `${utc(start)} UTC`, request.trace && `trace ${request.trace}`].filter(Boolean).join(" · ");
  byId("error").textContent = errorOf(request) ?? "";
  fill(byId("verdict"), group && verdictOf(request), cause && !held?.why?.causes.length && ` Its first cause: ${causeInWords(cause)}.`);
  refill(byId("findings"), held?.why?.causes.map((finding, index) => findingRow(finding, index, request)));
  fill(byId("caveats"), withLinks(held?.why?.notes.map(text).join(" ") ?? "", request));
  fill(byId("absent"), whatIsAbsent(request));
  byId("waterfall").hidden = !held;
  showRequestIdle(request);
  if (held) showWaterfall(request);
}

function showWaterfall(request) {
  const { held, group: { kind } } = request, finding = chosenFinding(request);
  const own = spanLanes(request, 0), whole = { ...own.extent };
  const shade = (lanes) => lanes.map((lane) => ({ ...lane, isShaded: true }));
  const lanes = [{ heading: `This ${kind}` }, ...shade(own.lanes)];
  const leads = finding ? leadsOf(finding, request) : [];
  if (kind === "batch step") {
    const length = request.end - request.start;
    Object.assign(whole, { start: Math.min(whole.start, request.start - length / 20), end: Math.max(whole.end, request.end + length / 20) });
  }

  const peer = requests[held.peer];
  if (peer?.held) {
    const ordinary = spanLanes(peer, request.start - peer.start);
    const heading = `An ordinary one to compare with: trace ${peer.trace.slice(0, 8)}, ${duration(peer.end - peer.start)}, moved to the same start`;
    lanes.push({ heading }, ...ordinary.lanes);
    whole.end = Math.max(whole.end, ordinary.extent.end);
  }
  const compared = [lanes[0], lanes.at(-1)];
  const others = incidents.filter((it) => overlap(it, whole) > 0 && it.trace !== request.trace && !own.stalls.has(`${it.end} ${it.name}`));
  const blamed = new Set(leads.map((lead) => lead.trace));
  const batches = batchLanes(request, whole, blamed);
  const meanwhile = [...(batches.length ? batches : neighbourLanes(request, whole)), ...shade(incidentLanes(others, (title, kind) => (kind === "stall" ? "Stalls elsewhere" : title)))];
  if (meanwhile.length) lanes.push({ heading: "Meanwhile" }, ...meanwhile);
  for (const { role, other } of leads.filter((lead) => lead.other?.held)) {
    lanes.push({ heading: `${capital(role)}: ${other.name}, trace ${other.trace.slice(0, 8)}, at the same time` }, ...shade(spanLanes(other, 0).lanes));
  }

  const cut = held.left_out > 0 && `To fit on the page, its ${count(held.left_out)} shortest spans are not drawn. A .pftrace file has them all.`;
  const far = held.far > 0 && `Left out for lying more than its duration before or after it: ${count(held.far)} of its spans. A .pftrace file has them all.`;
  const [, , , , length] = held.spans[0];
  const turn = kind === "batch step" && length > 1.01 * (request.end - request.start) && "Its span overlaps the steps next to it, and only its own turn counts as its duration.";
  const noSteps = held.lacks_steps && "Not all of the batch steps that ran meanwhile fit on the page.";
  byId("left-out").textContent = [cut, far, ...own.notes, noSteps, turn].filter(Boolean).join(" ");
  const marks = request.typical ? [{ time: request.start + request.typical, label: `typical duration: ${duration(request.typical)}`, lanes: compared }] : [];
  whole.end = Math.max(whole.end, request.start + request.typical * 1.01);
  waterfall.show({ whole, lanes, zero: request.start, marks, shaded: finding ? timesOf(finding, request) : [] });
}

