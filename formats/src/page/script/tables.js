// The report's tables. In the order that they come in, they keep their groups. Sorted, they are one list.

const TABLE_ROWS = 15;

function profileTable({ title, columns: titles, rows: source }, number) {
  const [key, allKey] = [`sort${number}`, `all${number}`], holder = element("div", { className: "scrolls" }), below = element("p", {});
  let group;
  const rows = source.map((row) => ((group = row.group ?? group), { ...row, within: group }));
  const figures = rows.filter((row) => row.cells), hasGroups = new Set(figures.map((row) => row.within)).size > 1;
  const columns = titles.map((title, index) => ({
    key: String(index), title: title || "Name", className: index ? "" : "text rest", isText: !index,
    value: ({ cells }) => (index ? cells[index][1] : text(cells[0][0])),
  }));
  const wide = (className, id) => element("tr", { className }, element("td", { colSpan: columns.length }, text(id)));
  const line = (row, isSorted) => {
    if (!row.cells) return row.remark === undefined ? wide("group", row.group) : wide("remark", row.remark);
    const [name, ...rest] = row.cells.map(([id]) => text(id));
    const within = isSorted && hasGroups && element("span", { className: "quiet" }, ` ${text(row.within)}`);
    return element("tr", {}, element("td", { className: "text rest", title: name }, name, within), rest.map((figure) => element("td", {}, figure)));
  };

  // A short table still has the first rows by each column.
  const leaders = new Set(columns.slice(1).flatMap(({ key, value }) => sorted(figures.filter(value), columns, `-${key}`).slice(0, 3)));
  follow([key, allKey], () => {
    const order = address.get(key), isSorted = columns.some((it) => order?.replace("-", "") === it.key);
    const all = isSorted ? [...sorted(figures, columns, order), ...rows.filter((row) => row.remark !== undefined)] : rows;
    const isWhole = address.has(allKey) || all.length <= TABLE_ROWS + 5;
    const heads = new Set([...leaders].map((row) => row.within));
    const shown = all.filter((row, index) => isWhole || index < TABLE_ROWS || (!isSorted && (leaders.has(row) || (row.group !== undefined && heads.has(row.group)))));
    refill(holder, element("table", {}, sortingHead(columns, order, (it) => go({ [key]: it })), element("tbody", {}, shown.map((row) => line(row, isSorted)))));
    const label = address.has(allKey) ? "Show fewer" : `Show all ${count(figures.length)}`;
    refill(below, all.length > TABLE_ROWS + 5 && button(label, () => adjust({ [allKey]: address.has(allKey) ? undefined : 1 }), { "data-key": "all" }));
  });
  return element("section", {}, element("h2", {}, title), holder, below);
}

