// Why a device was idle: in the whole run, and during one request.

function idleOf({ device, busy, wall, reasons, gaps }, heading, lead) {
  const idle = sum(reasons, ([, , ns]) => ns);
  const reason = ([why, hint, ns]) => element(
    "div", { className: "reason" }, shareBar(ns, idle), element("span", { className: "figure" }, duration(ns)),
    element("span", {}, capital(text(why)), ". ", element("span", { className: "quiet" }, text(hint))),
  );
  const gap = ([time, host]) => lead(timeOf(time), `${duration(time[1])} at ${clock(time[0], time[1] < 1e6 ? 1e3 : 1e6)}${host ? `, host in ${text(host)}` : ""}`);
  return [
    element("h3", {}, heading(capital(text(device)), percent(busy, wall), duration(idle))),
    ...reasons.filter(([, , ns]) => ns >= idle / 200).map(reason),
    gaps.length > 0 && element("div", { className: "actions" }, element("span", { className: "quiet" }, "Longest gaps between operations:"), gaps.map(gap)),
  ];
}

function showIdle() {
  byId("idle").hidden = !data.idle.length;
  // A gap leads to the request that has the most of it, or else to its place on the chart.
  const lead = (time, label) => {
    const during = requests.filter((it) => it.held && overlap(it, time) > (time.end - time.start) / 2);
    const request = least(during, (it) => it.end - it.start), length = time.end - time.start;
    if (request) return linkTo(request, label, { zoom: timeParameter({ start: time.start - length / 4, end: time.end + length / 4 }) });
    return button(label, () => (chart.fitAround(time), chart.canvas.focus()));
  };
  const heading = (device, share, idle) => `${device} was busy for ${share} of the run, and idle for ${idle}`;
  const unknown = quiet("Some device work was folded or lost, so a gap need not be idle time. A request that was kept in full says when the device had none of its work. For the whole run, record with --keep all.");
  fill(byId("idle-devices"), data.idle.some((it) => it.reasons) ? data.idle.filter((it) => it.reasons).flatMap((it) => idleOf(it, heading, lead)) : unknown);
}

function showRequestIdle(request) {
  const lead = (time, label) => button(label, () => (waterfall.fitAround(time), waterfall.canvas.focus()));
  const heading = (device, share, idle) => `${device} worked on this ${request.group.kind} for ${share} of its time. Why it did not for the other ${idle}:`;
  fill(byId("request-idle"), (request.held?.idle ?? []).filter((it) => it.reasons && it.busy < 0.95 * it.wall).flatMap((it) => idleOf(it, heading, lead)));
}

