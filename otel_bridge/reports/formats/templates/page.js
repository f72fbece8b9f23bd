// Filters and sorts the page's tasks, and draws a trace when it is opened.
// Text from logs enters the document only as text nodes.
"use strict";

/**
 * @typedef {Record<string, number>} Amounts
 *
 * @typedef {object} Task
 * @property {string} id The anchor.
 * @property {(string | number | null)[]} cells By the table's columns, and then words to search.
 * @property {[number, number[]][]} hours Each local hour that it was active, and its amounts then.
 * @property {string} texts Of its trace, as JSON. Empty if the trace was left out.
 * @property {string} spans Its heading, its causes and its spans, as JSON.
 * @property {Amounts} amounts Within the chosen dates.
 * @property {string} [words] All that a search looks at.
 *
 * Texts are given by their place in the trace's texts. Notes are a label and a text in turn.
 * @typedef {[depth: number, name: number, style: number, left: number, width: number,
 *   ms: number | null, tokens: number | null, millionths: number | null, ...notes: number[]]} Span
 */

/** @type {(selector: string, inside?: ParentNode) => any[]} */
const all = (selector, inside = document) => [...inside.querySelectorAll(selector)];
/** @type {(selector: string, inside?: ParentNode) => any} */
const one = (selector, inside = document) => inside.querySelector(selector);

/** @type {(tag: string, properties: object, ...children: (Node | string)[]) => any} */
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};

/** @type {(number: number, digits?: number) => string} */
const fixed = (number, digits = 0) => number.toFixed(digits).replace(/\B(?<!\.\d*)(?=(\d{3})+\b)/g, ",");

/** Amounts in the same words as the rest of the page. @type {Record<string, (value: number) => string>} */
const UNITS = {
  count: (count) => fixed(count),
  usd: (usd) => (usd > 0 && usd < 0.005 ? "<$0.01" : `$${fixed(usd, 2)}`),
  tokens(count) {
    const at = [1e9, 1e6, 1e3].findIndex((size) => count >= size * 0.99995);
    return at < 0 ? fixed(count) : fixed(count / 1e3 ** (3 - at), 1) + "BMk"[at];
  },
  ms(ms) {
    if (ms < 59950) return ms < 999.5 ? `${fixed(ms)}ms` : `${fixed(ms / 1000, 1)}s`;
    const [step, large, small] = ms < 3599500 ? [1000, "m", "s"] : [60000, "h", "m"];
    const steps = Math.round(ms / step);
    return `${fixed(Math.floor(steps / 60))}${large} ${String(steps % 60).padStart(2, "0")}${small}`;
  },
};

/** @type {(a: any, b: any) => number} */
const compare = (a, b) => Number(a > b) - Number(a < b);

/** @type {(table: Element, sort: (column: number, sign: number) => void) => void} */
const sortByHeadings = (table, sort) => {
  const headings = all("th", table);
  for (const [column, heading] of headings.entries()) {
    const onclick = () => {
      const falling = heading.ariaSort ? heading.ariaSort === "ascending" : heading.matches(".n, .time");
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = falling ? "descending" : "ascending";
      sort(column, falling ? -1 : 1);
    };
    heading.append(make("button", { type: "button", onclick }, ...heading.childNodes));
  }
};

/** @type {(row: HTMLElement) => void} */
const focusRow = (row) => {
  row.tabIndex = -1;
  (one("a", row) ?? row).focus();
};

for (const card of all(".table")) {
  const body = one("tbody", card);
  /** @type {(cell: any) => string | number} */
  const value = (cell) => (cell.matches(".n") ? Number(cell.dataset.value ?? -1) : cell.textContent.toLowerCase());
  sortByHeadings(card, (at, sign) =>
    body.append(...[...body.rows].sort((a, b) => sign * compare(value(a.cells[at]), value(b.cells[at])))),
  );
  one("input", card)?.addEventListener("change", (/** @type {any} */ { target }) =>
    target.checked ? focusRow(body.rows[10]) : target.scrollIntoView({ block: "nearest" }),
  );
}

/** A long text is shown whole on request. @type {(label: string, text: string) => Node} */
const note = (label, text) => {
  const [title, className] = [make("b", {}, `${label} `), label === "error" ? "wrong" : "said"];
  if (text.length <= 160 && !text.includes("\n")) return make("p", { className }, title, text);
  const start = make("summary", {}, title, make("span", {}, `${text.slice(0, 160)}…`));
  return make("details", { className }, start, make("pre", {}, text));
};

/** The spans just below one. A fold is filled when it is first opened.
 * @type {(spans: Span[], texts: string[], parent: number) => Node[]} */
const branches = (spans, texts, parent) => {
  const nodes = [];
  const level = parent < 0 ? 0 : spans[parent][0] + 1;
  for (let at = parent + 1; spans[at]?.[0] >= level; at++) {
    const [depth, name, marks, left, width, ms, tokens, millionths, ...notes] = spans[at];
    if (depth > level) continue;
    const [className, ...tags] = texts[marks].split("|");
    const [isFold, style] = [spans[at + 1]?.[0] > depth, `--depth:${Math.min(depth, 10)}`];
    const amounts = [
      ms === null ? "-" : (className.includes("guessed") ? "~" : "") + UNITS.ms(ms),
      tokens === null ? "" : (tokens < 0 ? "~" : "") + UNITS.tokens(Math.abs(tokens)),
      // Many calls cost less than a cent.
      millionths === null ? "" : `$${fixed(millionths / 1e6, millionths < 1e6 ? 4 : 2)}`,
    ];
    const row = make(
      isFold ? "summary" : "div",
      { className: "span", style },
      make("span", {}, texts[name], make("em", {}, ` ${tags.join(", ")}`)),
      make("span", {}, make("i", { className, style: `left:${left / 10}%;width:${width / 10}%` })),
      ...amounts.map((text) => make("span", {}, text)),
    );
    const said = make("div", { className: "notes", style });
    for (let next = 0; next < notes.length; next += 2) said.append(note(texts[notes[next]], texts[notes[next + 1]]));
    if (isFold) {
      const fold = make("details", { className: "fold", open: !className.includes("folded") }, row, said);
      fold.ontoggle = () => fold.open && fold.lastChild === said && fold.append(...branches(spans, texts, at));
      fold.ontoggle();
      nodes.push(fold);
    } else nodes.push(row, said);
  }
  return nodes;
};

/** @type {(task: Task) => HTMLElement} */
const trace = (task) => {
  const view = Object.assign(one("#trace-view").content.firstElementChild.cloneNode(true), { id: task.id });
  one("code", view).append(task.id);
  if (!task.texts) {
    one(".fall", view).replaceWith(`This trace is not in the page. "otel-bridge show ${task.id}" draws it.`);
    return view;
  }
  const [texts, [heading, causes, spans]] = [task.texts, task.spans].map((part) => JSON.parse(part));
  one("h2", view).append(texts[heading]);
  one("ul", view).append(...causes.map((/** @type {number} */ cause) => make("li", {}, texts[cause])));
  one(".fall", view).append(...branches(spans, texts, -1));
  one(".unfold", view).onclick = () => {
    for (let folds; (folds = all(".fold:not([open])", view)).length; )
      for (const fold of folds) Object.assign(fold, { open: true }).ontoggle();
  };
  return view;
};

/** @type {(figure: HTMLElement, hours: Map<number, Amounts>) => void} */
const redraw = (figure, hours) => {
  const shown = UNITS[figure.dataset.unit ?? "count"];
  const series = all(".legend span", figure).map((entry) => [entry.dataset.key, entry.textContent]);
  const active = [...hours];
  const totals = all(".bar", figure).map((bar, at, bars) => {
    const [from, to] = [bar, bars[at + 1]].map((edge) => Number(edge?.dataset.hour ?? Infinity));
    const inside = active.filter(([hour]) => hour >= from && hour < to);
    const amounts = series.map(([key]) => inside.reduce((sum, [, each]) => sum + (each[key] ?? 0), 0));
    for (const [block, element] of all("i", bar).entries())
      Object.assign(element, { style: `--amount:${amounts[block]}`, hidden: !amounts[block] });
    const parts = amounts.flatMap((amount, block) => (amount ? `${shown(amount)} ${series[block][1]}` : []));
    bar.title = `${bar.title.split(": ")[0]}: ${parts.join(", ")}`;
    return amounts.reduce((sum, amount) => sum + amount, 0);
  });
  const top = Math.max(...totals);
  figure.style.setProperty("--top", String(top || 1));
  one(".ticks span", figure).textContent = shown(top);
};

/** The texts of a trace are searched while they are still JSON. @type {(text: string) => string} */
const asStored = (text) => JSON.stringify(text).slice(1, -1).replaceAll("<", "\\u003c");

/** @type {(tasks: Task[], keys: string[]) => void} */
const explore = (tasks, keys) => {
  const [form, table, STEP] = [one("#filters"), one("#task-table"), 50];
  const [headings, body] = [all("th", table), table.tBodies[0]];
  const columns = headings.map((heading) => heading.dataset.key);
  const [cost, groups] = [columns.indexOf("cost"), keys.map((key) => key.split(".")[0])];
  const figures = all(".headline > div").map((box) => ({ box, whole: one("dd", box).textContent }));
  let [sorted, sign, chosen] = [cost, -1, tasks];

  /** @type {(task: Task, column: number) => any} */
  const value = ({ cells, amounts }, column) =>
    cells[column] !== null && columns[column] in amounts ? amounts[columns[column]] : cells[column];

  /** @type {(task: Task) => Node} */
  const row = (task) => {
    const cells = headings.map(({ className, dataset }, column) => {
      const found = value(task, column);
      const text = found === null ? "-" : (UNITS[dataset.unit] ?? String)(found);
      const cell = make("td", { className }, text);
      if (dataset.key === "name") cell.replaceChildren(make("a", { href: `#${task.id}` }, text));
      if (dataset.key === "outcome") cell.replaceChildren(make("span", { className: `pill ${text}` }, text));
      const whole = Number(task.cells[cost]);
      if (column === cost && whole - found > 0.005) cell.append(make("small", {}, ` of ${UNITS.usd(whole)}`));
      return cell;
    });
    return make("tr", {}, ...cells);
  };

  const list = (first = 0) => {
    if (!first) {
      chosen.sort((a, b) => sign * compare(value(a, sorted) ?? "", value(b, sorted) ?? ""));
      body.replaceChildren();
    }
    body.append(...chosen.slice(first, first + STEP).map(row));
    one("#more").hidden = body.rows.length === chosen.length;
    one("#cut").hidden = !one("small", body);
    one("#count").textContent = `${fixed(body.rows.length)} of ${fixed(chosen.length)} shown.`;
    if (first) focusRow(body.rows[first]);
  };

  const filter = () => {
    const { search, from, to } = form.elements;
    // An empty date is NaN, which no hour is before or after. Work with no date has the hour -1.
    const [since, until] = [from.valueAsNumber / 36e5, to.valueAsNumber / 36e5 + 24];
    /** @type {string[]} */
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean).map(asStored);
    const picked = all("select", form).filter((select) => select.selectedIndex);
    const dated = from.value || to.value;
    /** @type {Map<number, Amounts>} */
    const hours = new Map();
    /** @type {Amounts} */
    const total = {};
    chosen = tasks.filter((task) => {
      if (picked.some(({ name, value }) => (task.cells[columns.indexOf(name)] ?? "") !== value)) return false;
      if (words.length) task.words ??= (asStored(`${task.id} ${task.cells}`) + task.texts).toLowerCase();
      if (!words.every((word) => task.words?.includes(word))) return false;
      const inside = task.hours.filter(([hour]) => !(hour < since || hour >= until || (dated && hour < 0)));
      task.amounts = { cost: 0, tokens: 0 };
      for (const [hour, amounts] of inside) {
        const ofHour = hours.get(hour) ?? {};
        hours.set(hour, ofHour);
        for (const [at, amount] of amounts.entries()) {
          if (!amount) continue;
          ofHour[keys[at]] = (ofHour[keys[at]] ?? 0) + amount;
          total[groups[at]] = (total[groups[at]] ?? 0) + amount;
          if (groups[at] !== keys[at]) total[keys[at]] = (total[keys[at]] ?? 0) + amount;
          if (groups[at] in task.amounts) task.amounts[groups[at]] += amount;
        }
      }
      return inside.length > 0;
    });
    const filtered = Boolean(words.length || picked.length || dated);
    if (filtered || document.body.matches(".filtered")) {
      for (const figure of all("figure[data-unit]")) redraw(figure, hours);
      for (const { box, whole } of figures) {
        const { sum, unit } = box.dataset;
        box.hidden = filtered && !sum;
        if (sum) one("dd", box).textContent = filtered ? UNITS[unit](total[sum] ?? 0) : whole;
      }
    }
    document.body.classList.toggle("filtered", filtered);
    list();
  };

  sortByHeadings(table, (column, direction) => {
    [sorted, sign] = [column, direction];
    list();
  });
  one("#more").onclick = () => list(body.rows.length);
  Object.assign(form, { oninput: filter, onsubmit: () => false, onreset: () => setTimeout(filter), hidden: false });
  filter();
};

/** Show the task that the address names. @type {(tasks: Task[]) => void} */
const followAddress = (tasks) => {
  const dialog = one("dialog");
  const named = () => {
    const id = location.hash.slice(1).toLowerCase();
    return id.length < 8 ? undefined : tasks.find((task) => task.id.startsWith(id));
  };
  const show = () => {
    const task = named();
    if (!task) return dialog.close();
    one("div", dialog).replaceChildren(trace(task));
    dialog.showModal();
    dialog.scrollTop = 0;
  };
  // An anchor that names nothing leaves the page where it is scrolled to.
  dialog.onclose = () => !dialog.open && named()?.id === one("article", dialog).id && location.replace("#-");
  one("button", dialog).onclick = () => dialog.close();
  addEventListener("hashchange", show);
  show();
};

/** @type {(element: HTMLScriptElement) => Promise<string>} */
const unpacked = async ({ type, text }) => {
  if (type !== "application/gzip") return text;
  // The table is drawn first.
  await new Promise((resolve) => setTimeout(resolve));
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length).map((_, at) => letters.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
};

if (one("#task-data")) {
  const [form, [keys, rows]] = [one("#filters"), JSON.parse(one("#task-data").textContent)];
  /** @type {Task[]} */
  const tasks = rows.map((/** @type {any} */ [id, cells, hours]) => ({ id, cells, hours, texts: "", amounts: {} }));
  if (form) explore(tasks, keys);
  unpacked(one("#trace-data")).then((text) => {
    const lines = text.split("\n");
    for (const [at, task] of tasks.entries())
      Object.assign(task, { texts: lines[2 * at], spans: lines[2 * at + 1], words: undefined });
    if (form) {
      if (form.elements.search.value) form.oninput();
      return followAddress(tasks);
    }
    one("#traces").append(...tasks.map(trace));
    // The causes of a lone task stand at the top of its page already.
    if (tasks.length === 1) one("#traces ul")?.remove();
  });
}
