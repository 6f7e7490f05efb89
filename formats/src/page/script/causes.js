// What matters: the slow and the failed requests, by cause.

const FIRST_CAUSES = 4;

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
  return all && (own.name !== firstRequest()?.name || troubleIn(all).some((cause) => cause.group !== own)) ? all : own;
}
const chosenGroup = () => groups[address.get("group")]?.has ? groups[address.get("group")] : firstGroup();

// Such as "7 slow and 3 failed of 1,204 requests".
function standing(group) {
  if (group.kind === "slice") return `${counted(group.count, "slice")} of device work with no marker`;
  const some = [["slow", "slow"], ["failed", "failed"], ["error", "with errors"]]
    .map(([kind, words]) => [sum(troubleIn(group).filter((it) => it.kind === kind), (it) => it.requests), words])
    .filter(([number]) => number).map(([number, words]) => `${count(number)} ${words}`);
  return some.length ? `${new Intl.ListFormat("en-GB").format(some)} of ${counted(group.count, group.kind)}` : `${counted(group.count, group.kind)}, none slow or failed`;
}

const isOfFamily = (request, family) => request.cause?.family === family || request.failure?.family === family;

function causeRow({ family, members, number, extra }, group, most) {
  const [{ kind, title, hint, isUnexplained }] = members, isSlow = kind === "slow";
  const listed = requests.filter((request) => group.has(request.group) && isOfFamily(request, family));
  const worstOf = (some) => least(some.filter((it) => it.held), (it) => -it.extra) ?? least(some, (it) => -it.extra), worst = worstOf(listed);
  const names = [...grouped(members.filter((it) => it.name), (it) => it.name)].map(([name, all]) => [name, sum(all, (it) => it.requests)]);
  const named = names.sort((a, b) => b[1] - a[1]).slice(0, 3).flatMap(([name, requests], place) => {
    const own = names.length > 1 && worstOf(listed.filter((it) => it.cause?.name === name));
    return [place > 0 && ", ", own ? linkTo(own, name) : name, names.length > 1 && ` (${count(requests)})`];
  });
  const isChosen = address.get("only") === family;
  const choose = () => go(isChosen ? { only: undefined } : { only: family, q: undefined, time: undefined, ...(worst && opening(worst)) });
  const head = [
    shareBar(number, most, count(number), isSlow ? "slow" : "failed"),
    element("b", { className: isSlow ? "" : "failed" }, title),
    element("span", { className: "figure" }, isSlow && `+${duration(extra)}`),
  ];
  return element(
    "div", { className: "cause" },
    button(head, choose, { "aria-pressed": isChosen, "data-key": family, title: "List only these" }),
    quiet(named, names.length > 3 && ` and ${count(names.length - 3)} more`, named.length > 0 && worst && " · ", worst && linkTo(worst, isSlow ? "Open the worst" : "Open one")),
    element("p", {}, hint && `Hint: ${hint}`, isUnexplained && "The page explains only the slowest. Each of these names the command that explains it."),
  );
}

function showCauses() {
  const group = chosenGroup();
  const families = [...grouped(troubleIn(group), (cause) => cause.family)].map(([family, members]) => ({
    family, members, number: sum(members, (it) => it.requests), extra: sum(members, (it) => it.extra),
  }));
  families.sort((a, b) => a.members[0].isUnexplained - b.members[0].isUnexplained || b.extra - a.extra || b.number - a.number);
  // Of many failures, only the commonest come before the slow requests.
  const [failed, slow, errors] = ["failed", "slow", "error"].map((kind) => families.filter((it) => it.members[0].kind === kind));
  const all = [...failed.slice(0, 2), ...slow, ...failed.slice(2), ...errors], most = Math.max(...all.map((it) => it.number));
  const isLong = all.length > FIRST_CAUSES + 1, isWhole = address.has("causes");
  const rows = (isLong && !isWhole ? all.slice(0, FIRST_CAUSES) : all).map((it) => causeRow(it, group, most));
  const more = isLong && button(isWhole ? "Show fewer" : `Show ${counted(all.length - FIRST_CAUSES, "more cause")}`, () => adjust({ causes: isWhole ? undefined : "all" }), { "data-key": "more" });
  const none = group.kind === "slice" ? "A slice ends where it was cut, so none counts as slow."
    : group.count < 2 ? "There is only one, and nothing to compare it with."
    : "None failed, and none took much longer than is typical for its kind and size.";
  byId("causes-title").textContent = group.kind === "slice" ? "Causes" : `Slow and failed ${group.kind}s, by cause`;
  refill(byId("causes"), rows.length ? rows : quiet(none), more);
}

