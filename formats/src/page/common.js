// What the parts of the page share. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const count = (number) => number.toLocaleString("en-US");
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// With `step`, it has as many digits as tell it from a time that is so much later.
function duration(ns, step) {
  const size = Math.abs(ns);
  const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([least]) => size >= least * 0.9995) ?? [1, "ns"];
  const digits = step ? Math.ceil(-Math.log10(step / scale) - 1e-9) : (size < 99.95 * scale) + (size < 9.995 * scale);
  return `${(ns / scale).toFixed(scale === 1 ? 0 : Math.max(0, digits))} ${unit}`;
}

// The first of 1, 2, 5, 10, 20 and so on that is at least `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, least)));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

// Clears a canvas, and makes its units those of CSS.
function blank(canvas, height) {
  canvas.style.height = `${height}px`;
  const width = canvas.clientWidth;
  [canvas.width, canvas.height] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return [pen, width];
}

function showTip(event, ...children) {
  const tip = byId("tip");
  tip.hidden = !children.length;
  tip.replaceChildren(...children);
  const within = (at, size, room) => Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14);
  tip.style.left = `${within(event.clientX, tip.offsetWidth, innerWidth - 16)}px`;
  tip.style.top = `${within(event.clientY, tip.offsetHeight, innerHeight)}px`;
}

function table(titles, rows) {
  const heads = titles.map((title, index) => element("th", { className: index ? "" : "name" }, title));
  return element("table", {}, element("thead", {}, element("tr", {}, ...heads)), element("tbody", {}, ...rows));
}

function tableRow([name, ...figures]) {
  const cells = figures.map((figure) => element("td", {}, figure));
  return element("tr", {}, element("td", { className: "name", title: name }, name), ...cells);
}

