// Lanes of things against time, on a canvas, with zoom and selection by mouse, touch and keys.
//
// A lane has a `title` and `rows` of items in time order, or is only a `heading`. An item has a `start`,
// an `end`, a `look`, which names its colour, and `describe(item)`. A lane with a `plot` draws itself.

const AXIS = 22, ROW = 19, LANE_GAP = 6, TITLE = 16, NARROW = 560;
// An item that is narrower than so many pixels only adds to the height of a bar.
const THIN = 3;

const LEGENDS = {
  ordinary: ["●", "ordinary"], slow: ["◆", "slow"], failed: ["✕", "failed, or had an error"],
  marker: ["■", "marker"], call: ["■", "GPU API call"], kernel: ["■", "kernel"], copy: ["■", "copy"],
  timed: ["■", "a marker's time on the GPU"], "left-out": ["■", "device work that is left out"],
  prefill: ["■", "prefill"], decode: ["■", "decode or other step"], waiting: ["■", "waiting"],
  stall: ["■", "stall"], sample: ["■", "sampled stack"], throttled: ["■", "throttled"], error: ["■", "error"], process: ["■", "process"],
  window: ["■", "kernels recorded"], unmarked: ["■", "work with no marker"], other: ["■", "another trace"],
};

const TICKS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400].map((seconds) => seconds * 1e9);
function roundStep(ns) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, ns)));
  return (ns > 1e9 && TICKS.find((step) => step >= ns)) || power * [1, 2, 5, 10].find((factor) => factor * power >= ns);
}

function showTip(event, ...children) {
  const tip = fill(byId("tip"), ...children);
  tip.hidden = !tip.childNodes.length;
  const within = (at, size, room) => Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14);
  tip.style.left = `${within(event.clientX, tip.offsetWidth, innerWidth - 16)}px`;
  tip.style.top = `${within(event.clientY, tip.offsetHeight, innerHeight)}px`;
}

class Timeline {
  // `keys` name its zoom and its selection in the address.
  constructor(root, { keys: [zoomKey, selectionKey], label, how }) {
    Object.assign(this, { zoomKey, selectionKey, lanes: [], shaded: [] });
    this.canvas = element("canvas", { tabIndex: 0, role: "application", "aria-label": `${label}. ${how}` });
    [this.cursor, this.range] = ["cursor", "range"].map((className) => element("div", { className, hidden: true }));
    this.legend = element("ul", { className: "legend", "aria-label": "Legend" });
    this.details = element("div", { className: "details", "aria-live": "polite" });
    const surface = element("div", { className: "surface" }, this.canvas, this.cursor, this.range);
    fill(root.querySelector(".timeline"), surface, this.legend, element("p", { className: "how" }, how), this.details);
    const control = (sign, name, action) => button(sign, action, { title: name, "aria-label": name });
    fill(
      root.querySelector(".zoom"),
      control("←", "Earlier", () => this.pan(-0.25)), control("→", "Later", () => this.pan(0.25)),
      control("−", "Zoom out", () => this.zoom(2)), control("+", "Zoom in", () => this.zoom(0.5)),
      button("Show all", () => this.fit(this.whole)),
    );
    this.listenToPointer();
    this.canvas.onkeydown = (event) => this.press(event);
    new ResizeObserver(() => this.canvas.clientWidth !== this.width && this.draw()).observe(surface);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  // With a `zero`, the axis also counts from there. `marks` are upright lines with labels.
  show({ whole, lanes, zero, marks = [], shaded = [] }) {
    Object.assign(this, { lanes, zero, marks, shaded, whole: { start: whole.start, end: Math.max(whole.end, whole.start + 10) } });
    this.rows = lanes.flatMap((lane) => (lane.rows ?? []).map((items, index) => ({ lane, items, index })));
    const looks = new Set(lanes.flatMap((lane) => lane.looks ?? []));
    this.rows.forEach((row, number) => row.items.forEach((item, place) => {
      item.place = [number, place];
      looks.add(item.look);
    }));
    const entry = (look, sign, words) => {
      const key = element("i", { "aria-hidden": true }, sign);
      key.style.color = `var(--${look})`;
      return element("li", {}, key, words);
    };
    const entries = Object.entries(LEGENDS).filter(([look]) => looks.has(look)).map(([look, [sign, words]]) => entry(look, sign, words));
    fill(this.legend, entries, shaded.length > 0 && entry("shade", "█", "the time of the chosen cause"));
    this.selected = null;
    this.update();
  }

  // Takes its zoom and its selection from the address.
  update() {
    if (!this.whole) return;
    this.view = this.bounded(timeIn(this.zoomKey) ?? this.whole);
    const [row, place] = (address.get(this.selectionKey) ?? "").split("_").map((it) => parseInt(it));
    const item = this.rows[row]?.items[place];
    if (item !== this.selected) {
      const about = item?.describe(item);
      const close = button("Close", () => (this.select(), this.canvas.focus({ preventScroll: true })), { className: "right" });
      const actions = about && element("div", { className: "actions" }, element("b", {}, about.title), about.actions?.() ?? [], !item.isPoint && button("Zoom to it", () => this.fitAround(item)), close);
      const hadFocus = this.details.contains(document.activeElement);
      fill(this.details, actions, about && pairs([...about.facts, ...(about.more?.() ?? [])]), stackOf(about?.stack));
      if (hadFocus) this.canvas.focus({ preventScroll: true });
    }
    this.selected = item;
    this.draw();
  }

  bounded({ start, end }) {
    const length = clamp(end - start, 10, this.whole.end - this.whole.start);
    start = clamp(start, this.whole.start, this.whole.end - length);
    return { start, end: start + length };
  }

  fit(time, change = adjust) {
    const view = this.bounded(time), isWhole = view.end - view.start >= this.whole.end - this.whole.start;
    change({ [this.zoomKey]: isWhole ? undefined : timeParameter(view) });
  }

  fitAround({ start, end }) {
    this.fit({ start: start - (end - start) / 4, end: end + (end - start) / 4 }, go);
  }

  pan(share) {
    const { start, end } = this.view;
    this.fit({ start: start + share * (end - start), end: end + share * (end - start) });
  }

  zoom(factor, around) {
    const { start, end } = this.view, item = this.selected;
    around ??= item && overlap(item, this.view) >= 0 ? (Math.max(start, item.start) + Math.min(end, item.end)) / 2 : (start + end) / 2;
    this.fit({ start: around - (around - start) * factor, end: around + (end - around) * factor });
  }

  // With `reveals`, it is brought into view.
  select(item, reveals) {
    const length = this.view.end - this.view.start;
    if (reveals && overlap(item, this.view) < 0) this.fit({ start: item.start - length / 4, end: item.start + length * 3 / 4 });
    adjust({ [this.selectionKey]: item?.place.join("_") });
    if (reveals) this.cursor.scrollIntoView({ block: "nearest" });
  }

  // Selects the other of a launch and its work, with both in view and wide enough to see.
  jump(from) {
    const to = from.partner;
    // One launch may have much work, and the way back leads to the same.
    to.partner = from;
    const both = { start: Math.min(from.start, to.start), end: Math.max(from.end, to.end) };
    const [length, shown] = [both.end - both.start, this.view.end - this.view.start];
    if (overlap(both, this.view) < length || length < shown / 20) this.fitAround(both);
    this.select(to, true);
  }

  activate(item) {
    if (item.open) item.open(item);
    else this.fitAround(item);
  }

  press(event) {
    if (hasModifier(event)) return;
    const item = this.selected;
    const action = {
      "+": () => this.zoom(0.5), "=": () => this.zoom(0.5), "-": () => this.zoom(2), 0: () => this.fit(this.whole),
      ArrowLeft: () => (event.shiftKey ? this.pan(-0.25) : this.move(0, -1)),
      ArrowRight: () => (event.shiftKey ? this.pan(0.25) : this.move(0, 1)),
      ArrowUp: () => this.move(-1, 0), ArrowDown: () => this.move(1, 0),
      Enter: item && (() => this.activate(item)),
      Escape: item && (() => this.select()),
      l: item?.partner && (() => this.jump(item)),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  move(down, right) {
    const from = this.selected, [number, place] = from?.place ?? [-1, 0];
    if (from && right) return this.select(this.rows[number].items[place + right] ?? from, true);
    const time = Math.max(from?.start ?? -Infinity, this.view.start), way = from ? down : 1;
    for (let next = number + way; this.rows[next]; next += way) {
      const inView = this.rows[next].items.filter((item) => overlap(item, this.view) >= 0);
      const nearest = least(inView, (item) => Math.max(item.start - time, time - item.end + 1, 0));
      if (nearest) return this.select(nearest, true);
    }
  }

  listenToPointer() {
    const { canvas, range } = this;
    let grip;
    const release = (event) => {
      [grip, range.hidden] = [undefined, true];
      showTip(event);
    };
    canvas.onpointerdown = (event) => {
      if (event.button) return;
      grip = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      const [x, item] = [clamp(event.offsetX, 0, this.width), grip === undefined && this.itemAt(event)];
      range.hidden = grip === undefined || Math.abs(x - grip) < 6;
      if (!range.hidden) Object.assign(range.style, { left: `${Math.min(x, grip)}px`, width: `${Math.abs(x - grip)}px` });
      const about = item && event.pointerType !== "touch" && item.describe(item);
      canvas.style.cursor = item ? "pointer" : "";
      showTip(event, about && [element("b", {}, about.title), pairs(about.facts)]);
    };
    canvas.onpointerup = (event) => {
      const [from, isRange] = [grip, !range.hidden];
      release(event);
      if (from === undefined) return;
      const [start, end] = [from, event.offsetX].sort((a, b) => a - b).map((x) => this.timeAt(x));
      if (isRange) return this.fit({ start, end }, go);
      const item = this.itemAt(event);
      if (item?.isPoint) item.open(item);
      else this.select(item);
    };
    canvas.onpointerleave = canvas.onpointercancel = release;
    canvas.ondblclick = (event) => {
      const item = this.itemAt(event);
      if (item) this.activate(item);
    };
    // A plain turn of the wheel is left to scroll the page. A pinch comes with Ctrl.
    canvas.addEventListener("wheel", (event) => {
      const [x, y] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
      if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(clamp(y, -200, 200) / 200), this.timeAt(event.offsetX));
      else if (event.shiftKey || Math.abs(x) > 2 * Math.abs(y)) this.pan((x || y) / this.width);
      else return;
      event.preventDefault();
    }, { passive: false });
  }

  timeAt(x) { return this.view.start + (x - this.margin) / this.scale; }
  xOf(time) { return this.margin + (time - this.view.start) * this.scale; }

  boxOf(item) {
    const { lane, index } = this.rows[item.place[0]];
    if (item.isPoint) return { left: this.xOf(item.start) - 5, top: lane.top + lane.plot.yOf(item) - 5, width: 10, height: 10 };
    const left = Math.max(this.margin, this.xOf(item.start)), width = Math.max(1, Math.min(this.width, this.xOf(item.end)) - left);
    return { left, top: lane.top + index * lane.rowHeight, width, height: lane.rowHeight - 1 };
  }

  itemAt({ offsetX: x, offsetY: y }) {
    const lane = this.lanes.find((it) => it.rows && it.top <= y && y < it.bottom);
    if (!lane || x < this.margin - 5) return undefined;
    const across = (item) => Math.max(this.xOf(item.start) - x, x - this.xOf(item.isPoint ? item.start : item.end), 0);
    if (!lane.plot) return least((lane.rows[Math.floor((y - lane.top) / lane.rowHeight)] ?? []).filter((it) => across(it) <= 4), across);
    const distance = (item) => Math.hypot(across(item), lane.top + lane.plot.yOf(item) - y);
    return lane.rows.map((row) => least(row.filter((it) => across(it) <= 8 && distance(it) <= 8), distance)).find(Boolean);
  }

  // On a narrow screen, a lane's title stands above it.
  layOut(pen) {
    const isNarrow = this.width < NARROW, widths = this.lanes.map((lane) => (lane.heading || lane.plot ? 0 : pen.measureText(lane.title).width + 12));
    const forPlot = this.lanes.some((lane) => lane.plot) ? 56 : 0;
    this.margin = Math.max(forPlot, isNarrow ? 0 : Math.min(this.width / 4, Math.max(...widths)));
    this.scale = (this.width - this.margin) / (this.view.end - this.view.start);
    let top = AXIS + (this.zero === undefined ? 0 : 14);
    for (const lane of this.lanes) {
      lane.rowHeight ??= ROW;
      lane.edge = top;
      lane.top = top + LANE_GAP / 2 + (isNarrow && lane.rows && !lane.plot ? TITLE : 0);
      const height = lane.plot?.height ?? Math.max(lane.isDevice && !isNarrow ? 30 : ROW, (lane.rows?.length ?? 0) * lane.rowHeight);
      top = lane.bottom = lane.top + height + LANE_GAP / 2;
    }
    return [top, isNarrow];
  }

  draw() {
    const { canvas } = this, pen = canvas.getContext("2d"), width = (this.width = canvas.clientWidth);
    if (!width || !this.whole) return;
    const font = "12px system-ui, sans-serif", style = getComputedStyle(canvas), colours = {};
    this.colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
    pen.font = font;
    const [height, isNarrow] = this.layOut(pen);
    canvas.style.height = `${height}px`;
    // Browsers limit the size of a canvas.
    const ratio = Math.min(devicePixelRatio, 16000 / height);
    [canvas.width, canvas.height] = [width, height].map((size) => Math.round(size * ratio));
    pen.scale(ratio, ratio);
    Object.assign(pen, { font, textBaseline: "middle" });
    const paint = (look, ...box) => ((pen.fillStyle = this.colour(look)), pen.fillRect(...box));

    this.drawAxis(pen, height, paint);
    const titles = [];
    for (const lane of this.lanes) {
      paint(lane.heading ? "stripe" : "rule", 0, lane.edge, width, lane.heading ? lane.bottom - lane.edge : 1);
      if (lane.plot) lane.plot.draw(pen, lane, paint);
      if (lane.isShaded) {
        for (const time of this.shaded.filter((it) => overlap(it, this.view) >= 0)) {
          const left = Math.max(this.margin, this.xOf(time.start));
          paint("shade", left, lane.edge, Math.max(1, Math.min(width, this.xOf(time.end)) - left), lane.bottom - lane.edge);
        }
      }
      if (!lane.plot) lane.rows?.forEach((row, index) => this.drawRow(pen, lane, index, paint));
      const busy = lane.isDevice && `${this.busyShare(lane)} busy`;
      const title = lane.heading ?? (busy && isNarrow ? `${busy} · ${lane.title}` : lane.title);
      titles.push(busy ? `${lane.title}, ${busy}` : title);
      if (lane.plot) continue;
      pen.font = lane.heading ? `600 ${font}` : font;
      pen.fillStyle = this.colour(lane.heading ? "ink" : "quiet");
      const room = lane.heading || isNarrow ? width - 8 : this.margin - 8;
      pen.fillText(shortened(pen, title, room), lane.heading ? 4 : 0, lane.edge + (isNarrow && !lane.heading ? 10 : 13));
      if (busy && !isNarrow) pen.fillText(busy, 0, lane.edge + 27);
      pen.font = font;
    }
    fill(canvas, element("ul", {}, titles.map((title) => element("li", {}, title))));
    this.drawMarks(pen, height);
    this.drawSelection(pen);
  }

  drawAxis(pen, height, paint) {
    const zero = this.zero ?? -(data.origin % 86400) * 1e9, { start, end } = this.view;
    // Ticks that count from a request's start do not fall on round times of the clock.
    const label = (time, step) => clock(time, this.zero === undefined ? step : step / 100);
    const room = (step) => pen.measureText(`${label(start, step)} UTC`).width + 10;
    const step = roundStep(room(roundStep(80 / this.scale)) / this.scale);
    let unit = " UTC";
    for (let tick = Math.ceil((start - zero) / step); zero + tick * step <= end; tick++) {
      const time = zero + tick * step, x = Math.round(this.xOf(time)), words = label(time, step) + unit;
      paint("rule", x, 3, 1, height);
      pen.fillStyle = this.colour("quiet");
      if (x + 4 + pen.measureText(words).width > this.width) continue;
      pen.fillText(words, x + 4, 10);
      if (this.zero !== undefined) pen.fillText(tick ? (tick > 0 ? "+" : "") + duration(tick * step, step) : "start", x + 4, 25);
      unit = "";
    }
  }

  // Of the part of its `extent` that is in view.
  busyShare({ rows, bins, extent }) {
    const length = Math.max(1, overlap(extent, this.view));
    let [busy, until] = [0, this.view.start];
    for (const item of rows.length > 1 ? rows.flat().sort((a, b) => a.start - b.start) : rows[0]) {
      const end = Math.min(item.end, this.view.end);
      busy += Math.max(0, end - Math.max(until, item.start));
      until = Math.max(until, end);
    }
    return percent(Math.min(length, busy + sum(bins, (bin) => Math.max(0, overlap(bin, this.view)) * bin.share)), length);
  }

  // Thousands of items may share a pixel, whose bar is then as high as the share of its time that they fill.
  drawRow(pen, lane, index, paint) {
    const [top, height, width] = [lane.top + index * lane.rowHeight, lane.rowHeight - 1, Math.ceil(this.width)];
    const [thin, leftOut, looks, wide] = [new Float32Array(width), new Float32Array(width), [], []];
    const cover = (shares, { start, end, look }, share) => {
      const [left, right] = [Math.max(this.margin, this.xOf(start)), Math.min(width, this.xOf(end))];
      for (let x = Math.floor(left); x <= right && x < width; x++) {
        const part = share * (Math.min(right, x + 1) - Math.max(left, x));
        if (look && (part > shares[x] || !looks[x]) && (part > 0 || left === right)) looks[x] = look;
        shares[x] += part;
      }
    };
    for (const item of lane.rows[index]) {
      if (item.start > this.view.end) break;
      if (item.end < this.view.start) continue;
      if ((item.end - item.start) * this.scale < THIN) cover(thin, item, 1);
      else wide.push(item);
    }
    for (const bin of index ? [] : lane.bins ?? []) cover(leftOut, bin, bin.share);
    for (let x = 0; x < width; x++) {
      const own = looks[x] ? clamp(thin[x] * height, lane.floor ?? 1, height) : 0;
      const all = leftOut[x] ? clamp((thin[x] + leftOut[x]) * height, Math.max(1, own), height) : own;
      if (all > own) paint("left-out", x, top + height - all, 1, all - own);
      if (own) paint(looks[x], x, top + height - own, lane.floor ? 2 : 1, own);
    }
    for (const item of wide) {
      const { left, width } = this.boxOf(item);
      paint(item.look, left, top, width - (width > 6 ? 0.7 : 0), height);
      if (item.isBlamed) {
        pen.strokeStyle = this.colour("failed");
        pen.strokeRect(left + 0.5, top + 0.5, width - 1, height - 1);
      }
      if (width < 28 || height < 12) continue;
      const label = `${item.name}  ${duration(item.end - item.start)}`;
      pen.fillStyle = "#10151f";
      pen.fillText(pen.measureText(label).width < width - 8 ? label : shortened(pen, item.name, width - 8), left + 4, top + height / 2 + 1);
    }
  }

  drawMarks(pen, height) {
    let taken = -Infinity;
    pen.setLineDash([4, 3]);
    for (const { time, label, lanes } of this.marks.filter((it) => this.view.start <= it.time && it.time <= this.view.end)) {
      const [x, size] = [Math.round(this.xOf(time)) + 0.5, pen.measureText(label).width];
      const [top, bottom] = lanes ? [lanes[0].edge, lanes[1].bottom] : [AXIS, height], free = lanes ? pen.measureText(lanes[0].heading).width * 1.2 + 8 : 0;
      const left = x + size + 8 > this.width ? x - size - 8 : Math.max(x + 1, free);
      pen.strokeStyle = this.colour("ink");
      pen.stroke(new Path2D(`M${x} ${top}V${bottom}`));
      if (left < taken) continue;
      pen.fillStyle = this.colour("card");
      pen.fillRect(left, top + 4, size + 7, 16);
      pen.fillStyle = this.colour("ink");
      pen.fillText(label, left + 3, top + 13);
      taken = left + size + 7;
    }
    pen.setLineDash([]);
  }

  // The selection is an element, so that the page can scroll to it. Lines tie a launch to its work.
  drawSelection(pen) {
    const item = this.selected;
    this.cursor.hidden = !item || overlap(item.isPoint ? { start: item.start, end: item.start } : item, this.view) < 0;
    if (this.cursor.hidden) return;
    const box = this.boxOf(item);
    for (const [side, size] of Object.entries(box)) this.cursor.style[side] = `${size}px`;
    pen.strokeStyle = this.colour("ink");
    for (const other of (item.tied ?? []).slice(0, 50)) {
      const x = (it) => clamp(this.xOf(it.start), this.margin, this.width);
      const [[upper, from], [lower, to]] = [[item, box], [other, this.boxOf(other)]].sort((a, b) => a[1].top - b[1].top);
      pen.stroke(new Path2D(`M${x(upper)} ${from.top + from.height}L${x(lower)} ${to.top}`));
    }
  }
}

function shortened(pen, label, room) {
  let shown = label;
  for (let kept = Math.min(label.length, Math.floor(room / 5)); kept >= 0 && pen.measureText(shown).width > room; kept--) {
    shown = kept ? `${label.slice(0, kept)}…` : "";
  }
  return shown;
}

