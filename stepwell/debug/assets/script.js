"use strict";
// Text from the model reaches the page only through `append` and `textContent`, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const { nodes, kernels, tags, picture } = data;
const byId = (id) => document.getElementById(id);
const LINE = parseFloat(getComputedStyle(document.body).getPropertyValue("--line"));
const MOST_CHIPS = 9;
const MOST_MATCHES = 60;
const LINES_ABOVE = 3;
const NARROWEST_PANE = 270;
const DRAG_PIXELS = 4;
const SCROLLBAR = 12;
const sumOf = (ids, figure) => ids.reduce((sum, id) => sum + (kernels[id][figure] ?? 0), 0);
const totalSeconds = sumOf([...kernels.keys()], "seconds");
const mostSeconds = kernels.reduce((most, kernel) => Math.max(most, kernel.seconds ?? 0), 0);

/** What is selected and searched for. `lit` says of each tag whether the selection reaches it. */
const state = { nodes: new Set(), calls: new Set(), lit: tags.map(() => false), query: "" };

function filled(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") made.onclick = value;
    else made.setAttribute(name, value);
  }
  made.append(...children);
  return made;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);

const opOf = (node) => node.kind.slice(node.kind.indexOf(" ") + 1);
const isPortNode = (node) => node.kind === "input" || node.kind === "output";
const clipped = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);
/** "f32[batch_size, 384]" as "bs×384". */
const briefShape = (type) =>
  type
    .slice(type.indexOf("[") + 1, -1)
    .replace(/"[^"]*"|[A-Za-z][\w.]{5,}/g, (name) => (name.match(/(?<![A-Za-z])[A-Za-z]|\d+/g) ?? ["?"]).slice(-2).join(""))
    .split(", ")
    .map((size) => (size.includes(" ") ? `(${size.replaceAll(" ", "")})` : size))
    .join("×");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const duration = (seconds) => (seconds < 1e-3 ? `${(seconds * 1e6).toFixed(0)} µs` : `${(seconds * 1e3).toFixed(2)} ms`);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const timesOver = (calls) => (calls.length > 1 ? ` ×${calls.length}` : "");
/** The calls of each kernel. Equal kernels have one name. */
const byKernel = (calls) => [...Map.groupBy(calls, (id) => kernels[id].name).values()];

// Selecting

/** Light up these nodes at every level. With calls, light up no other kernel that has a part of them. */
function select(nodeIds, callIds = [], from = null, isConstant = false) {
  state.nodes = new Set(nodeIds);
  state.calls = new Set(callIds);
  state.lit = tags.map(([own, calls]) => {
    const isInCall = calls.some((id) => state.calls.has(id));
    if (!own.length) return isInCall; // a copy may come from no node at all
    return own.some((id) => state.nodes.has(id)) && (isInCall || !calls.length || !callIds.length);
  });
  const home = callIds[0] ?? nodes[nodeIds[0]]?.home;
  for (const pane of panes) {
    pane.refresh();
    if (pane !== from) pane.reveal(home);
  }
  graph.refresh();
  if (from !== graph) graph.reveal();
  for (const [calls, row] of timeRows) row.classList.toggle("lit", calls.some(isLitCall));
  showDetails(isConstant);
}
const isLitCall = (id) => state.calls.has(id) || state.lit[kernels[id].tag];
const selectCalls = (ids, from) => select([...new Set(ids.flatMap((id) => tags[kernels[id].tag][0]))], ids, from);

/** The first few as chips, and a button that shows the rest. */
function chips(items, chip) {
  const more = html("button", { class: "more" }, `and ${items.length - MOST_CHIPS} more`);
  more.onclick = () => more.replaceWith(...items.slice(MOST_CHIPS).map(chip));
  return [...items.slice(0, MOST_CHIPS).map(chip), ...(items.length > MOST_CHIPS ? [more] : [])];
}

/** The path that all these names start with, such as "/encoder/layer.0/". */
function sharedPath(names) {
  const parts = names[0].split(/(?<=\/)/).slice(0, -1);
  while (!names.every((name) => name.startsWith(parts.join("")))) parts.pop();
  return names.length > 1 && parts.join("").length > 1 ? parts.join("") : "";
}

function nodeChips(ids) {
  const layer = sharedPath(ids.map((id) => nodes[id].name));
  const chip = (id) => {
    const { kind, name, type } = nodes[id];
    const about = { class: "chip", title: `${kind} ${name} ${type ?? ""}`, onclick: () => select([id]) };
    const rest = name.slice(layer.length);
    const op = opOf(nodes[id]);
    return html("button", about, html("b", {}, op), rest.startsWith(op) ? rest.slice(op.length) : ` ${rest}`);
  };
  return [...(layer ? [html("span", { class: "layer" }, layer)] : []), ...chips(ids, chip)];
}

function timeFigures(calls) {
  const seconds = sumOf(calls, "seconds");
  return seconds ? [duration(seconds), percent(seconds / totalSeconds)] : [];
}

function kernelChip(calls) {
  const figures = timeFigures(calls);
  const speed = sumOf(calls, "flops") / sumOf(calls, "seconds") / 1e9;
  if (figures.length && speed) figures.push(`${speed.toFixed(speed < 10 ? 1 : 0)} GFLOP/s`);
  const name = html("b", {}, kernels[calls[0]].name + timesOver(calls));
  return html("button", { class: "chip kernel", onclick: () => selectCalls(calls) }, name, " ", figures.join(" · "));
}

function showDetails(isConstant) {
  const ids = [...state.nodes];
  const calls = [...kernels.keys()].filter(isLitCall);
  const rows = [];
  if (ids.length) rows.push([isConstant ? "A constant of" : "", ...nodeChips(ids)]);
  if (calls.length) {
    const groups = byKernel(calls);
    const total = groups.length > 1 && totalSeconds ? [`${timeFigures(calls).join(" · ")} in all`] : [];
    rows.push([isConstant ? "read in" : "runs in", ...chips(groups, kernelChip), ...total]);
  } else if (ids.length && !isConstant) {
    rows.push([ids.some((id) => nodes[id].type) ? "needs no kernel" : "gives only constants or sizes"]);
  }
  if (!rows.length) rows.push(["Click a node, a kernel or a line of code to see what it came from and what it became."]);
  byId("details").replaceChildren(...rows.map((row) => html("p", {}, ...row)));
}

// The levels. Only the lines in view exist as elements, so a pane of any length is quick.

const TOKEN = new RegExp(
  [
    /(?<string>"(?:[^"\\]|\\.)*")/,
    /(?<comment>(?:# |; |\/\/ ).*)/,
    /(?<op>\b(?:nn|tensor|arith|flow|kernel|memory|tile|loop)\.\w+|(?<=^\s+(?:%\w+ = )?)[a-z][\w.]*|^define)/,
    /(?<value>[%@][\w.]+)/,
    /(?<type>\b(?:[fiu]\d+(?:x\d+)?|bf16|bool|buffer|ptr|float|double|void)\b)/,
    /(?<number>(?<![\w#?.])-?\d[\w.]*(?:[-+]\d+)?)/,
  ].map((part) => part.source).join("|"),
  "g",
);

function coloured(line) {
  const parts = [];
  let end = 0;
  for (const match of line.matchAll(TOKEN)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    parts.push(line.slice(end, match.index), html("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, line.slice(end)];
}

class Pane {
  constructor({ title, about, lines, tags: lineTags }) {
    Object.assign(this, { title, lines, lineTags, lit: [], stops: [], found: new Set() });
    /** Where it is scrolled to, which an element forgets while hidden, and the line that it last went to. */
    this.place = { top: 0, left: 0, line: -1 };
    this.rows = html("div", { class: "rows" });
    this.sheet = html("div", { class: "sheet" }, this.rows);
    this.sheet.style.height = `${lines.length * LINE}px`;
    this.scroller = html("div", { class: "scroller", tabindex: 0 }, this.sheet);
    this.ruler = html("canvas", { class: "ruler", width: 1, height: 400 });
    this.ruler.onclick = (event) => this.scrollTo(Math.round((lines.length * event.offsetY) / this.ruler.clientHeight));
    this.count = html("output", {});
    const arrow = (label, text, step) => html("button", { "aria-label": label, onclick: () => this.step(step) }, text);
    const heading = [html("b", {}, title), html("small", {}, about), this.count, arrow("Previous", "↑", -1), arrow("Next", "↓", 1)];
    this.element = html("section", { "data-level": title }, html("h2", {}, ...heading), html("div", { class: "body" }, this.scroller, this.ruler));
    this.scroller.onscroll = () => this.draw();
    new ResizeObserver(() => this.draw()).observe(this.scroller);
  }

  isLit(k) {
    return state.lit[this.lineTags[k]] === true;
  }

  isConstant(k) {
    return /^\s*%\w+ = tensor\.constant\b/.test(this.lines[k]);
  }

  draw() {
    if (this.element.hidden) return;
    const first = Math.max(0, Math.floor(this.scroller.scrollTop / LINE) - 4);
    const shown = this.lines.slice(first, first + Math.ceil(this.scroller.clientHeight / LINE) + 8);
    if (this.drawn === `${first}+${shown.length}`) return; // new lines would lose a click or a text selection
    this.drawn = `${first}+${shown.length}`;
    this.rows.style.top = `${first * LINE}px`;
    this.rows.replaceChildren(...shown.map((_, k) => this.row(first + k)));
  }

  row(k) {
    const tag = this.lineTags[k];
    const classes = ["line", tag && "linked", this.isLit(k) && "lit", this.found.has(k) && "found"];
    // Dragging across a line is for copying it.
    const onclick = () => tag && getSelection().isCollapsed && select(...tags[tag], this, this.isConstant(k));
    return html("div", { class: classes.filter(Boolean).join(" "), title: this.lines[k].trim(), onclick }, ...coloured(this.lines[k]));
  }

  /** The arrows stop at the lines that a search found, or else at the start of each lit run. */
  refresh() {
    const all = [...this.lines.keys()];
    const lit = all.filter((k) => this.isLit(k));
    const found = state.query ? all.filter((k) => this.lines[k].toLowerCase().includes(state.query)) : [];
    this.found = new Set(found);
    this.lit = lit;
    this.drawn = null;
    this.stops = found.length ? found : lit.filter((k) => !this.isLit(k - 1));
    const lines = counted(this.lines.length, "line");
    this.count.value = found.length ? `${found.length.toLocaleString("en")} found` : lit.length ? `${lit.length.toLocaleString("en")} of ${lines}` : lines;
    const ruler = this.ruler.getContext("2d");
    ruler.clearRect(0, 0, 1, this.ruler.height);
    for (const [marks, colour] of [[lit, "#e9a61f"], [found, "#9670f0"]]) {
      ruler.fillStyle = colour;
      for (const k of marks) ruler.fillRect(0, Math.floor((k * this.ruler.height) / this.lines.length), 1, 3);
    }
    this.draw();
  }

  /** A node may be spread over kernels. Go to the one that does most of its work. */
  reveal(call) {
    const isInCall = (k) => tags[this.lineTags[k]][1].includes(call);
    const work = this.lit.filter((k) => !this.isConstant(k));
    const line = work.find(isInCall) ?? work[0] ?? this.lit[0];
    if (line !== undefined) this.scrollTo(line);
  }

  /** Take note if the reader has scrolled since the pane last went to a line. */
  notePlace() {
    if (this.element.hidden) return;
    const { scrollTop: top, scrollLeft: left } = this.scroller;
    const line = top === this.place.top ? this.place.line : null;
    this.place = { top, left, line };
  }

  /** Go on from the line last gone to, or else from the top of what is in view. */
  step(direction) {
    this.notePlace();
    const here = this.place.line ?? Math.round(this.place.top / LINE) - 0.5;
    const next = direction > 0 ? this.stops.find((k) => k > here) : this.stops.findLast((k) => k < here);
    if (this.stops.length) this.scrollTo(next ?? this.stops.at(direction > 0 ? 0 : -1));
  }

  scrollTo(line) {
    this.place = { top: (line - LINES_ABOVE) * LINE, left: 0, line };
    this.restorePlace();
  }

  restorePlace() {
    if (this.element.hidden) return;
    this.scroller.scrollTop = this.place.top;
    this.draw(); // the lines in view decide how far it can go sideways
    this.scroller.scrollLeft = this.place.left;
    this.place.top = this.scroller.scrollTop;
  }
}

/** At most two rows if the window is wide enough. The last level takes what is left of its row. */
function arrangePanes() {
  const shown = panes.filter((pane) => !pane.element.hidden);
  const fitting = Math.floor(byId("panes").clientWidth / NARROWEST_PANE);
  const columns = Math.max(1, Math.min(fitting, shown.length <= 3 ? shown.length : Math.ceil(shown.length / 2)));
  byId("panes").style.setProperty("--columns", columns);
  for (const [k, pane] of shown.entries()) {
    pane.element.style.gridColumn = k === shown.length - 1 ? `span ${columns - (k % columns)}` : "";
  }
}

function levelSwitch(pane) {
  const button = html("button", { "aria-pressed": !pane.element.hidden }, pane.title);
  button.onclick = () => {
    pane.notePlace();
    pane.element.hidden = !pane.element.hidden;
    button.setAttribute("aria-pressed", !pane.element.hidden);
    arrangePanes();
    pane.restorePlace();
  };
  return button;
}

// The model's graph

const isLane = (box) => !box.nodes.length && !box.kernels.length;

class Graph {
  constructor() {
    const { boxes, width } = picture;
    this.element = byId("graph");
    this.canvas = byId("canvas");
    this.rows = new Map();
    this.heads = new Map();
    this.frames = new Map();
    const reach = boxes.reduce((most, box) => Math.max(most, Math.abs(box.x) + (isLane(box) ? 0 : width / 2)), 0);
    this.size = [2 * reach + 24, boxes.reduce((most, box) => Math.max(most, box.y + box.height), 0) + 32];
    this.element.setAttribute("viewBox", [-reach - 12, -16, ...this.size].join(" "));
    for (const [from, to] of picture.edges) this.element.append(this.edge(boxes[from], boxes[to]));
    for (const box of boxes) if (!isLane(box)) this.element.append(this.box(box));
    this.resize(Math.max(0.8, this.fittingWidth));
    this.canvas.scrollLeft = (this.canvas.scrollWidth - this.canvas.clientWidth) / 2;
    this.canvas.onpointerdown = (event) => this.pan(event);
    this.canvas.ondblclick = (event) => this.zoom(1, event);
    this.canvas.onwheel = (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.zoom(this.scale * Math.exp(-event.deltaY / 400), event);
    };
  }

  edge(from, to) {
    const [top, middle] = [from.y + from.height, to.y - 13];
    const end = isLane(to) ? `v${to.height}` : "m-3.5 -4.5l3.5 4l3.5 -4";
    const bend = `V${Math.max(top, to.y - 26)}C${from.x} ${middle} ${to.x} ${middle - 6} ${to.x} ${to.y}`;
    return svg("path", { class: "edge", d: `M${from.x} ${top}${bend}${end}` });
  }

  box(box) {
    const { width, row, header } = picture;
    const top = box.kernels.length * header;
    const isPort = !top && isPortNode(nodes[box.nodes[0]]);
    const outline = { width, height: box.height, rx: isPort ? row / 2 : 4 };
    const strip = (attributes, y, height, label, aside, hint) =>
      svg(
        "g",
        { ...attributes, transform: `translate(0 ${y})` },
        svg("title", {}, hint),
        svg("rect", { width, height, rx: isPort ? row / 2 : 3 }),
        svg("text", { x: 8, y: height / 2 }, label),
        svg("text", { class: "aside", x: width - 8, y: height / 2 }, clipped(aside, Math.floor(29 - 1.2 * label.length))),
      );
    const group = svg(
      "g",
      { class: `box ${top ? "fused" : isPort ? "port" : ""}`, transform: `translate(${box.x - width / 2} ${box.y})` },
      svg("rect", { class: "back", ...outline }),
    );
    for (const [k, id] of box.kernels.entries()) {
      const { name, seconds } = kernels[id];
      const about = { class: "head", "data-call": id, onclick: () => selectCalls([id], this) };
      const head = strip(about, k * header, header, clipped(name, 18), seconds ? duration(seconds) : "", name);
      const heat = percent(0.1 + (0.5 * seconds) / mostSeconds);
      if (seconds) head.style.setProperty("--tint", `color-mix(in srgb, var(--heat) ${heat}, var(--paper))`);
      this.heads.set(id, head);
      group.append(head);
    }
    for (const [k, id] of box.nodes.entries()) {
      const node = nodes[id];
      const shape = briefShape(node.type);
      const about = { class: "node", "data-node": id, onclick: () => select([id], [], this) };
      const label = clipped(isPortNode(node) ? node.name : opOf(node), 20);
      this.rows.set(id, strip(about, top + k * row, row, label, shape, `${node.name}\n${node.kind}\n${node.type}`));
      group.append(this.rows.get(id));
    }
    group.append(svg("rect", { class: "frame", ...outline }));
    this.frames.set(box, group);
    return group;
  }

  resize(scale) {
    this.scale = scale;
    this.element.setAttribute("width", this.size[0] * scale);
    this.element.setAttribute("height", this.size[1] * scale);
  }

  /** The scale at which the graph's width is in view, beside a scrollbar. */
  get fittingWidth() {
    return Math.min(1, (this.canvas.offsetWidth - SCROLLBAR) / this.size[0]);
  }

  /** The scale at which all of the graph is in view. */
  get fitting() {
    return Math.min(this.fittingWidth, (this.canvas.offsetHeight - 2) / this.size[1]);
  }

  /** What is under the pointer, or else in the middle of the view, stays where it is. */
  zoom(scale, pointer = null) {
    const view = this.canvas.getBoundingClientRect();
    const x = pointer?.clientX ?? view.left + view.width / 2;
    const y = pointer?.clientY ?? view.top + view.height / 2;
    const before = this.element.getBoundingClientRect();
    const previous = this.scale;
    this.resize(Math.min(2, Math.max(Math.min(0.1, this.fitting), scale)));
    const after = this.element.getBoundingClientRect();
    const growth = this.scale / previous;
    this.canvas.scrollBy(after.left + (x - before.left) * growth - x, after.top + (y - before.top) * growth - y);
  }

  /** A press becomes a drag once it has moved. Capturing the pointer then keeps it from being a click too. */
  pan(press) {
    const { canvas } = this;
    const { scrollLeft, scrollTop } = canvas;
    const isOnScrollbar = press.target === canvas && (press.offsetX >= canvas.clientWidth || press.offsetY >= canvas.clientHeight);
    if (press.button !== 0 || press.pointerType === "touch" || isOnScrollbar) return;
    const stop = () => {
      canvas.onpointermove = null;
      canvas.classList.remove("panning");
    };
    canvas.onpointerup = canvas.onpointercancel = stop;
    canvas.onpointermove = (event) => {
      if (!event.buttons) return stop();
      const across = event.clientX - press.clientX;
      const down = event.clientY - press.clientY;
      if (Math.hypot(across, down) < DRAG_PIXELS && !canvas.classList.contains("panning")) return;
      canvas.setPointerCapture(event.pointerId);
      canvas.classList.add("panning");
      canvas.scrollTo(scrollLeft - across, scrollTop - down);
    };
  }

  refresh() {
    for (const [id, row] of this.rows) {
      row.classList.toggle("lit", state.nodes.has(id));
      row.classList.toggle("found", isFound(nodes[id]));
    }
    for (const [id, head] of this.heads) head.classList.toggle("chosen", isLitCall(id));
    for (const [box, group] of this.frames) {
      group.classList.toggle("lit", box.kernels.some(isLitCall) || box.nodes.some((id) => state.nodes.has(id)));
    }
  }

  reveal() {
    const [call] = state.calls;
    const target = this.heads.get(call) ?? this.rows.get([...state.nodes].find((id) => this.rows.has(id)));
    target?.scrollIntoView({ block: "center", inline: "center" });
  }
}

// Kernel times

/** One row for all the calls of a kernel. `longest` is the time of the first row. */
function timeRow(calls, longest) {
  const seconds = sumOf(calls, "seconds");
  const members = calls.flatMap((id) => tags[kernels[id].tag][0].map((node) => nodes[node]));
  const own = members.filter((node) => calls.includes(node.home));
  const bar = html("span", { class: "bar" });
  bar.style.setProperty("--share", percent(seconds / longest));
  return html(
    "li",
    { title: `${counted(calls.length, "call")}, ${timeFigures(calls).join(" · ")}`, onclick: () => selectCalls(calls) },
    html("code", {}, kernels[calls[0]].name + timesOver(calls)),
    html("span", { class: "kinds" }, [...new Set((own.length ? own : members).map(opOf))].join(" ")),
    bar,
    html("span", { class: "figure" }, duration(seconds)),
  );
}

// Searching

const isFound = (node) => state.query !== "" && `${node.kind} ${node.name}`.toLowerCase().includes(state.query);
/** The nodes that were found, and the position of the one that the keys last moved to. */
const matches = { ids: [], current: -1 };

function search() {
  state.query = byId("search").value.trim().toLowerCase();
  matches.ids = [...nodes.keys()].filter((id) => isFound(nodes[id]));
  matches.current = -1;
  for (const pane of panes) {
    pane.refresh();
    if (pane.found.size) pane.scrollTo(pane.stops[0]);
  }
  graph.refresh();
  listMatches(MOST_MATCHES);
  byId("results").hidden = !state.query;
}

function listMatches(count) {
  const item = (id) => {
    const row = html("li", {}, html("b", {}, opOf(nodes[id])), nodes[id].name);
    row.onmousedown = () => select([id]); // a click would come after the list has closed
    return row;
  };
  byId("matches").replaceChildren();
  for (const id of matches.ids.slice(0, count)) byId("matches").append(item(id));
  const lines = panes.reduce((sum, pane) => sum + pane.found.size, 0);
  const tally = [`${counted(matches.ids.length, "node")} and ${counted(lines, "line")} of code match.`];
  if (matches.ids.length > count) {
    const all = html("button", { class: "more" }, "Show all");
    all.onmousedown = (event) => {
      event.preventDefault(); // the search box keeps the focus, so the list stays open
      listMatches(Infinity);
    };
    tally.push(` The first ${count} nodes are listed. `, all);
  }
  byId("tally").replaceChildren(...(matches.ids.length || lines ? tally : [`Nothing matches “${state.query}”.`]));
}

function moveThroughMatches(direction) {
  const count = matches.ids.length;
  if (!count) return panes.forEach((pane) => pane.step(direction));
  matches.current = (Math.max(matches.current, -(direction > 0)) + direction + count) % count;
  if (matches.current >= byId("matches").children.length) listMatches(Infinity);
  const next = byId("matches").children[matches.current];
  byId("matches").querySelector(".current")?.classList.remove("current");
  next.classList.add("current");
  next.scrollIntoView({ block: "nearest" });
  select([matches.ids[matches.current]]);
}

function onKey(event) {
  const box = byId("search");
  const direction = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") {
    box.value = "";
    box.blur();
    search();
    select([]);
  } else if (event.target === box && direction) moveThroughMatches(direction);
  else if (event.target !== box && event.key === "/") box.select();
  else return;
  event.preventDefault();
}

// Putting the page together

const panes = data.panes.map((level) => new Pane(level));
for (const pane of panes) pane.element.hidden = pane.title === "Decomposed";
byId("panes").append(...panes.map((pane) => pane.element));
byId("levels").append(...panes.map(levelSwitch));
arrangePanes();
new ResizeObserver(() => requestAnimationFrame(arrangePanes)).observe(byId("panes"));

const timed = byKernel([...kernels.keys()].filter(() => totalSeconds));
timed.sort((a, b) => sumOf(b, "seconds") - sumOf(a, "seconds"));
const timeRows = new Map(timed.map((calls) => [calls, timeRow(calls, sumOf(timed[0], "seconds"))]));
byId("times").append(...timeRows.values());
byId("profile").hidden = !timeRows.size;

const graph = new Graph();
byId("fit-width").onclick = () => graph.zoom(graph.fittingWidth);
byId("fit-all").onclick = () => graph.zoom(graph.fitting);
byId("zoom-in").onclick = () => graph.zoom(graph.scale * 1.25);
byId("zoom-out").onclick = () => graph.zoom(graph.scale / 1.25);

byId("search").oninput = search;
byId("search").onfocus = () => (byId("results").hidden = !state.query);
byId("search").onblur = () => (byId("results").hidden = true);
document.onkeydown = onKey;

const drawn = nodes.filter((node) => node.type && !isPortNode(node));
document.title = `${data.title} · stepwell`;
byId("title").textContent = data.title;
byId("summary").textContent = [counted(drawn.length, "node"), counted(kernels.length, "kernel"), data.target]
  .concat(totalSeconds ? duration(totalSeconds) : [])
  .join("  ·  ");
select([]);
