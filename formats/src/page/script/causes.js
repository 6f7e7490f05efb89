// What matters: the slow and the failed requests, by cause.

const troubleIn = (group) => causes.filter((cause) => group.has(cause.group));

// The one that `explain` takes, unless a few inferred steps are only the start of a run of slices.
function firstRequest() {
  const first = requests[data.held[0]?.row] ?? requests[0], slices = groups.find((group) => group.kind === "slice");
  const isPrelude = first?.group.kind === "inferred step" && !data.has_focus && slices?.latencies[0].total_ns > 4 * first.group.latencies[0].total_ns;
  return (isPrelude && data.held.map((held) => requests[held.row]).find((it) => it.group === slices)) || first;
}

// The page begins with all names of a kind only if more than one has anything wrong.
function firstGroup() {
  const own = firstRequest()?.group ?? groups.find((group) => group.name !== undefined);
  const all = groups.find((group) => group.name === undefined && group.has(own));
  return all && troubleIn(all).some((cause) => cause.group !== own) ? all : own;
}
const chosenGroup = () => groups[address.get("group")]?.has ? groups[address.get("group")] : firstGroup();

// Such as "7 slow and 3 failed of 1,204 requests".
function standing(group) {
  if (group.kind === "slice") return `${counted(group.count, "slice")} of device work with no marker`;
  const [slow, failed] = [false, true].map((failed) => sum(troubleIn(group).filter((it) => it.failed === failed), (it) => it.requests));
  const some = [slow && `${count(slow)} slow`, failed && `${count(failed)} failed`].filter(Boolean).join(" and ");
  return some ? `${some} of ${counted(group.count, group.kind)}` : `${counted(group.count, group.kind)}, none slow or failed`;
}

// Failures are listed by their errors, and slow requests by the kinds of their causes.
const familyOf = (cause) => (cause.failed ? `error-${causes.indexOf(cause)}` : cause.family);
causes.forEach((cause) => (cause.family = familyOf(cause)));
const isOfFamily = (request, family) => request.cause?.family === family || request.failure?.family === family;

function causeRow({ family, members, number, extra }, group, most) {
  const [{ failed, title, hint }] = members;
  const names = [...grouped(members.filter((it) => it.name), (it) => it.name)].map(([name, all]) => [name, sum(all, (it) => it.requests)]);
  names.sort((a, b) => b[1] - a[1]);
  const named = names.slice(0, 3).map(([name, requests]) => (names.length > 1 ? `${name} (${count(requests)})` : name));
  const listed = requests.filter((request) => group.has(request.group) && isOfFamily(request, family));
  const worst = least(listed.filter((it) => it.held), (it) => -it.extra) ?? least(listed, (it) => -it.extra);
  const isChosen = address.get("only") === family;
  const choose = () => go({ only: isChosen ? undefined : family, dot: undefined, ...(worst && !isChosen && opening(worst)) });
  const head = [
    shareBar(number, most, count(number), failed ? "failed" : "slow"),
    element("b", { className: failed ? "failed" : "" }, title),
    element("span", { className: "figure" }, !failed && `+${duration(extra)}`),
  ];
  const unexplained = title === "Not explained" && "The page explains only the slowest. Each of these names the command that explains it.";
  return element(
    "div", { className: "cause" },
    button(head, choose, { "aria-pressed": isChosen, "data-key": family, title: "List only these" }),
    quiet(named.join(", "), names.length > 3 && ` and ${count(names.length - 3)} more`, named.length > 0 && worst && " · ", worst && linkTo(worst, failed ? "Open one" : "Open the worst")),
    (hint || unexplained) && element("p", {}, hint ? `Hint: ${hint}` : unexplained),
  );
}

function showCauses() {
  const group = chosenGroup();
  const families = [...grouped(troubleIn(group), (cause) => cause.family)].map(([family, members]) => ({
    family, members, number: sum(members, (it) => it.requests), extra: sum(members, (it) => it.extra),
  }));
  // Of many errors, only the commonest come before the slow requests.
  const [failures, slow] = [true, false].map((failed) => families.filter((it) => it.members[0].failed === failed));
  failures.sort((a, b) => b.number - a.number);
  slow.sort((a, b) => b.extra - a.extra);
  const most = Math.max(...families.map((it) => it.number));
  const rows = [...failures.slice(0, 2), ...slow, ...failures.slice(2, 50)].map((it) => causeRow(it, group, most));
  const none = group.kind === "slice" ? "A slice ends where it was cut, so none counts as slow."
    : group.count < 2 ? "There is only one, and nothing to compare it with."
    : "None failed, and none took much longer than is typical for its kind and size.";
  byId("causes-title").textContent = group.kind === "slice" ? "Causes" : `Slow and failed ${group.kind}s, by cause`;
  refill(byId("causes"), rows.length ? rows : quiet(none), failures.length > 50 && quiet(`and ${count(failures.length - 50)} rarer errors`));
}

