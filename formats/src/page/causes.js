// Why the chosen request was slow. The waterfall shades the times of one cause.

function topCause({ why }) {
  return why?.unusual && why.causes.length ? data.texts[why.causes[0].summary] : "";
}

function showCauses(why, waterfall) {
  byId("why").hidden = !why;
  if (!why) return;
  const choose = (chosen) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", why.causes[index] === chosen));
    waterfall.shade(chosen?.times ?? []);
    byId("hint").textContent = chosen ? `Hint: ${data.texts[chosen.hint]}` : "";
    byId("stack").replaceChildren(...(chosen?.stack ?? []).map((id) => element("li", {}, data.texts[id])));
  };
  const buttons = why.causes.map((cause) => {
    const percent = `${Math.round(100 * cause.extra_ns / why.extra_ns)}%`;
    const share = element("span", { className: "share" }, percent);
    share.style.setProperty("--share", percent);
    const words = element("span", {}, element("b", {}, data.texts[cause.title]), " ", element("span", { className: "quiet" }, data.texts[cause.evidence]));
    const button = element("button", {}, element("span", { className: "extra" }, `+${duration(cause.extra_ns)}`), share, words);
    button.onclick = () => choose(button.ariaPressed === "true" ? undefined : cause);
    return button;
  });
  byId("verdict").textContent = data.texts[why.verdict];
  byId("causes").replaceChildren(...buttons);
  byId("caveats").textContent = why.notes.map((id) => data.texts[id]).join(" ");
  choose(why.unusual ? why.causes[0] : undefined);
}

