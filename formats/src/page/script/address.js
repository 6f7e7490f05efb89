// The view is all in the address, after the `#`, so that links, reload and Back keep it.

let address = new URLSearchParams(location.hash.slice(1));
let pendingWrite;
const parts = [];

// Calls `draw` whenever one of these keys has changed.
function follow(keys, draw) {
  parts.push({ keys, draw });
}

function render() {
  for (const part of parts) {
    const seen = JSON.stringify(part.keys.map((key) => address.get(key)));
    if (seen !== part.seen) part.draw();
    part.seen = seen;
  }
}

function changed(changes) {
  const next = new URLSearchParams(address);
  for (const [key, value] of Object.entries(changes)) {
    if (value === undefined || value === "") next.delete(key);
    else next.set(key, value);
  }
  return next;
}

function write() {
  clearTimeout(pendingWrite);
  history.replaceState(true, "", `#${address}`);
}

// A step that Back undoes.
function go(changes) {
  write();
  const before = String(address);
  address = changed(changes);
  if (String(address) !== before) history.pushState(true, "", `#${address}`);
  render();
}

// A change within a step. Browsers limit how often the address may be replaced.
function adjust(changes) {
  address = changed(changes);
  clearTimeout(pendingWrite);
  pendingWrite = setTimeout(write, 100);
  render();
}

function timeIn(key) {
  const [start, end] = (address.get(key) ?? "").split("_").map(Number);
  return -4e18 < start && start < end && end < 4e18 ? { start, end } : undefined;
}
const timeParameter = (time) => time && `${Math.floor(time.start)}_${Math.ceil(time.end)}`;

// What opens a request, or a mere trace id. `n` tells apart the requests of one trace.
function opening(request) {
  const place = requestsByTrace.get(request.trace)?.indexOf(request) ?? -1;
  const n = place >= 0 && requestsByTrace.get(request.trace).length > 1 ? place + 1 : undefined;
  return { trace: request.trace, n, cause: undefined, span: undefined, zoom: undefined };
}

function showRequestSection() {
  byId("request").focus({ preventScroll: true });
  byId("request").scrollIntoView({ block: "start" });
}

function openRequest(request, more = {}) {
  go({ ...opening(request), ...more });
  showRequestSection();
}

function linkTo(request, label, more) {
  const { trace, n } = opening(request);
  const onclick = (event) => {
    if (hasModifier(event) || event.shiftKey) return;
    event.preventDefault();
    openRequest(request, more);
  };
  return element("a", { href: `#${new URLSearchParams(n ? { trace, n } : { trace })}`, onclick }, label);
}

const openTrace = (item) => openRequest(requestOf(item.trace, item) ?? { trace: item.trace });
const linkToTrace = (trace, time, label, more) => linkTo(requestOf(trace, time) ?? { trace }, label, more);

