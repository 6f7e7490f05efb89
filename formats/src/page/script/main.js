// Ties the parts to the address, and draws them.

function advice() {
  const code = (words) => element("code", {}, words), kinds = new Set(groups.map((group) => group.kind));
  if (!lifetimes.length) {
    return [
      element("h2", {}, "This trace has no spans"),
      element("p", {}, "Nothing was recorded, or nothing had ended yet. ", code("kernspan doctor"), " says what can be traced here. A program that uses no GPU and no library that kernspan knows needs markers."),
    ];
  }
  if (kinds.has("request") || kinds.has("batch step")) return [];
  return [element("p", {}, "This trace has no requests. To see them, put one marker or span around each. In Python, that is ", code('with kernspan.Domain("app").task("request"):'))];
}

function showTitle() {
  const request = address.has("trace") && chosenRequest(), state = groups.length ? standing(chosenGroup()) : lifetimes.length ? "no requests" : "no spans";
  byId("title").textContent = `${data.title}: ${state}`;
  document.title = [request?.name && `${request.name}, ${duration(request.end - request.start)}`, `${data.title}: ${state}`, "kernspan"].filter(Boolean).join(" · ");
}

function showKeys() {
  byId("keys").hidden = !byId("keys").hidden;
  byId("show-keys").setAttribute("aria-expanded", !byId("keys").hidden);
  byId("keys").scrollIntoView({ block: "nearest" });
}

const period = lifetimes.length > 0 && `${utc(wholeRun.start, 1e9)} to ${utc(wholeRun.end, 1e9).replace(utc(wholeRun.start).slice(0, 11), "")} UTC`;
document.body.classList.toggle("incomplete", data.incomplete);
byId("headline").textContent = [period, data.headline].filter(Boolean).join(" · ");
fill(byId("notes"), data.notes.map((note) => element("li", {}, note)));
byId("advice").hidden = !fill(byId("advice"), advice()).childNodes.length;
byId("overview").hidden = !groups.length;
byId("group").hidden = groups.length < 2;
byId("show-keys").onclick = showKeys;

follow(["group", "trace", "n"], showTitle);
if (groups.length) {
  const option = (group) => element("option", { value: group.index }, `${group.name ?? "All names"} (${count(group.count)})`);
  fill(byId("group"), [...grouped(groups, (it) => it.kind)].map(([kind, all]) => element("optgroup", { label: `${capital(kind)}s` }, all.map(option))));
  byId("group").onchange = ({ target: { value } }) => {
    const first = least(requests.filter((it) => it.held && groups[value].has(it.group)), (it) => -(it.extra * 1e6 + it.latencies[0]));
    go({ group: value, only: undefined, dot: undefined, q: undefined, ...(first && opening(first)) });
  };
  byId("metric").onchange = (event) => go({ metric: event.target.value, dot: undefined });
  follow(["group"], () => (byId("group").value = chosenGroup().index));
  follow(["group", "only", "causes"], showCauses);
  follow(["group", "metric"], showLatency);
  follow(["time", "dot", "only", "trace", "n"], () => chart.update());
  follow(["group", "only", "time", "q", "sort"], () => showList());
  follow(["trace", "n"], markListed);
}
follow(["trace", "n", "cause"], showRequest);
follow(["zoom", "span"], () => waterfall.update());
fill(byId("tables"), data.tables.map(profileTable));
showIdle();
render();

// An entry of the history that has no state is new: its address was typed, or came with a link.
function arrive() {
  if (history.state === null && address.has("trace")) showRequestSection();
  if (location.hash) write();
}
onpopstate = () => {
  clearTimeout(pendingWrite);
  address = new URLSearchParams(location.hash.slice(1));
  render();
  arrive();
};
arrive();

onkeydown = (event) => {
  if (hasModifier(event) || event.target.matches?.("input, select")) return;
  const action = { "?": showKeys, ...(groups.length && { "/": () => byId("search").focus(), j: () => openNeighbour(1), k: () => openNeighbour(-1) }) }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
};
