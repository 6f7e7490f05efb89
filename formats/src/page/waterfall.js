// One request against time: the host's spans by their depth, its stalls, then a lane for each device stream.

const ROW = 20, AXIS = 24, LANE_GAP = 10, MAX_ROWS = 60;

function unpack(request) {
  const spans = request.spans.map(([kind, parent, [lane, scope, name], [start, length], fields]) => ({
    kind, parent, start, end: start + length, fields, children: [],
    lane: data.texts[lane], scope: data.texts[scope], name: data.texts[name],
  }));
  for (const span of spans) {
    span.parent = span === spans[0] ? undefined : spans[span.parent];
    span.parent?.children.push(span);
  }
  return spans;
}

// Each span takes the first free row below its parent. Rows are in time order.
function layOut(spans) {
  const lanes = new Map();
  for (const span of spans) {
    if (!lanes.has(span.lane)) lanes.set(span.lane, { title: span.lane, isDevice: span.kind === "device", rows: [] });
    const { rows } = lanes.get(span.lane);
    span.row = span.parent?.lane === span.lane ? Math.min((span.parent.row ?? 0) + 1, MAX_ROWS - 1) : 0;
    while (span.row < MAX_ROWS - 1 && rows[span.row]?.at(-1)?.end > span.start) span.row++;
    while (rows.length <= span.row) rows.push([]);
    rows[span.row].push(span);
  }
  const order = (a, b) => a.isDevice - b.isDevice || a.isDevice && a.title.localeCompare(b.title, "en", { numeric: true });
  let top = AXIS;
  return [...lanes.values()].sort(order).map((lane) => {
    lane.top = top + LANE_GAP / 2;
    top += lane.rows.length * ROW + LANE_GAP;
    lane.rows.forEach((row, index) => row.forEach((span) => (span.top = lane.top + index * ROW)));
    return { ...lane, bottom: top };
  });
}

function fill(span) {
  if (span.kind === "failed") return "#f29a9a";
  if (span.kind === "stall") return "#f58fdc";
  if (span.kind === "call") return "#c9ced8";
  const hash = [...span.name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 9973, 7);
  const [hue, spread] = span.kind === "device" ? [15, 45] : [150, 130];
  return `hsl(${hue + (hash * 37) % spread} 72% ${70 + hash % 3 * 4}%)`;
}

function describe(span, withFields) {
  const pairs = [["duration", duration(span.end - span.start)], ["start", duration(span.start)], ["domain", span.scope]];
  if (span.parent) pairs.push([span.kind === "device" ? "launched in" : "parent", span.parent.name]);
  for (let at = 0; withFields && at < span.fields.length; at += 2) {
    pairs.push(span.fields.slice(at, at + 2).map((id) => data.texts[id]));
  }
  const items = pairs.flatMap(([key, value]) => [element("dt", {}, key), element("dd", {}, value)]);
  return [element("b", {}, span.name), element("dl", {}, ...items)];
}

class Waterfall {
  constructor(canvas) {
    this.canvas = canvas;
    let grip;
    canvas.onpointerdown = (event) => {
      grip = { x: event.offsetX, time: this.timeAt(event.offsetX), hasMoved: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (grip && (grip.hasMoved ||= Math.abs(event.offsetX - grip.x) > 3)) this.pan(grip.time - this.timeAt(event.offsetX));
      const span = !grip && this.spanAt(event);
      showTip(event, ...(span ? describe(span, false) : []));
    };
    canvas.onpointerup = (event) => {
      if (grip && !grip.hasMoved) this.select(this.spanAt(event));
      grip = undefined;
    };
    canvas.onpointerleave = canvas.onpointercancel = (event) => {
      grip = undefined;
      showTip(event);
    };
    canvas.ondblclick = (event) => this.fit(this.spanAt(event) ?? this.whole);
    canvas.addEventListener("wheel", (event) => {
      const before = [this.start, this.end].join();
      const unit = event.deltaMode ? 30 : 1;
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX * unit / this.scale);
      else this.zoom(Math.exp(event.deltaY * unit / 400), this.timeAt(event.offsetX));
      // With nothing more to zoom out to, the page scrolls on.
      if (event.deltaY < 0 || before !== [this.start, this.end].join()) event.preventDefault();
    }, { passive: false });
    canvas.onkeydown = (event) => {
      const step = (this.end - this.start) / 8;
      const actions = {
        "+": () => this.zoom(0.5), "-": () => this.zoom(2), 0: () => this.fit(this.whole),
        ArrowLeft: () => this.pan(-step), ArrowRight: () => this.pan(step),
      };
      if (!event.ctrlKey && !event.metaKey && !event.altKey) actions[event.key]?.();
    };
  }

  show(spans) {
    this.lanes = layOut(spans);
    this.shaded = [];
    const start = spans.reduce((least, span) => Math.min(least, span.start), 0);
    this.whole = { start, end: spans.reduce((most, span) => Math.max(most, span.end), start + 10) };
    [this.start, this.end] = [this.whole.start, this.whole.end];
    this.select(undefined);
  }

  shade(times) {
    this.shaded = times;
    this.draw();
  }

  timeAt(x) { return this.start + (x - this.margin) / this.scale; }
  xOf(time) { return this.margin + (time - this.start) * this.scale; }
  pan(ns) { this.fit({ start: this.start + ns, end: this.end + ns }); }

  zoom(factor, around = (this.start + this.end) / 2) {
    factor = Math.max(factor, 10 / (this.end - this.start));
    this.fit({ start: around - (around - this.start) * factor, end: around + (this.end - around) * factor });
  }

  fit({ start, end }) {
    const length = Math.min(Math.max(end - start, 10), this.whole.end - this.whole.start);
    this.start = Math.max(this.whole.start, Math.min(start, this.whole.end - length));
    this.end = this.start + length;
    this.draw();
  }

  spanAt({ offsetX: x, offsetY: y }) {
    const lane = this.lanes.find((lane) => y < lane.bottom);
    const row = x >= this.margin && lane?.rows[Math.floor((y - lane.top) / ROW)] || [];
    const near = (slack) => row.findLast((span) => this.xOf(span.start) - slack <= x && x <= this.xOf(span.end) + slack);
    return near(0) ?? near(3);
  }

  // All but the span, what is above it and what is beneath it turns pale.
  select(span) {
    this.selected = span;
    this.related = span && new Set([span]);
    for (const member of this.related ?? []) member.children.forEach((child) => this.related.add(child));
    for (let above = span?.parent; above && !this.related.has(above); above = above.parent) this.related.add(above);
    byId("details").replaceChildren(...(span ? describe(span, true) : []));
    this.draw();
  }

  draw() {
    const height = this.lanes.at(-1).bottom;
    const [pen, width] = blank(this.canvas, height);
    const titles = this.lanes.map((lane) => pen.measureText(lane.title).width + 14);
    this.margin = Math.min(width / 3, Math.max(...titles));
    this.scale = (width - this.margin) / (this.end - this.start);
    const [rule, quiet, ink] = ["rule", "quiet", "ink"].map(colour);

    pen.fillStyle = colour("shade");
    for (const [start, end] of this.shaded.filter(([start, end]) => end >= this.start && start <= this.end)) {
      const [left, right] = this.edges({ start, end }, width);
      pen.fillRect(left, 0, right - left, height);
    }
    const step = roundStep(110 / this.scale);
    for (let tick = Math.ceil(this.start / step); tick * step <= this.end; tick++) {
      const x = Math.round(this.xOf(tick * step)), label = tick ? duration(tick * step, step) : "0";
      pen.fillStyle = rule;
      pen.fillRect(x, 4, 1, height);
      pen.fillStyle = quiet;
      if (x + 4 + pen.measureText(label).width < width) pen.fillText(label, x + 4, AXIS / 2);
    }
    for (const lane of this.lanes) {
      pen.fillStyle = rule;
      pen.fillRect(0, lane.top - LANE_GAP / 2, width, 1);
      pen.fillStyle = ink;
      pen.fillText(lane.title, 0, lane.top + ROW / 2, this.margin - 8);
      lane.rows.forEach((row) => this.drawRow(pen, row, width));
    }
    pen.globalAlpha = 1;
    if (this.selected?.end >= this.start && this.selected.start <= this.end) {
      const [left, right] = this.edges(this.selected, width);
      pen.strokeStyle = ink;
      pen.strokeRect(left + 0.5, this.selected.top + 0.5, Math.max(1, right - left - 1), ROW - 2);
    }
    byId("range").textContent = `${duration(this.end - this.start)} in view.`;
  }

  edges(span, width) {
    const left = Math.max(this.margin, this.xOf(span.start));
    return [left, Math.max(left + 1, Math.min(width, this.xOf(span.end)))];
  }

  drawRow(pen, row, width) {
    let drawnUntil = 0;
    for (const span of row) {
      if (span.start > this.end) break;
      if (span.end < this.start) continue;
      const [left, right] = this.edges(span, width);
      // Thousands of spans may share a pixel.
      if (right < drawnUntil + 0.5 && right - left <= 1) continue;
      drawnUntil = right;
      pen.globalAlpha = this.related?.has(span) === false ? 0.25 : 1;
      pen.fillStyle = span.fill ??= fill(span);
      pen.fillRect(left, span.top, right - left - (right - left > 3), ROW - 1);
      if (right - left > 24) this.drawLabel(pen, span, left, right - left - 8);
    }
    pen.globalAlpha = 1;
  }

  drawLabel(pen, span, left, room) {
    const fits = (text) => pen.measureText(text).width <= room;
    let label = `${span.name}  ${duration(span.end - span.start)}`;
    if (!fits(label)) label = span.name;
    for (let kept = Math.min(label.length, Math.floor(room / 5)); kept > 0 && !fits(label); kept--) {
      label = `${span.name.slice(0, kept)}…`;
    }
    pen.fillStyle = "#10151f";
    pen.fillText(label, left + 4, span.top + ROW / 2, room);
  }
}

