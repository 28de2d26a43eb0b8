"use strict";
// Text from the model reaches the page only through `append` and `textContent`, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const { nodes, kernels, tags, picture } = data;
const byId = (id) => document.getElementById(id);
const LINE = parseFloat(getComputedStyle(document.body).getPropertyValue("--line"));
const MOST_CHIPS = 12;
const MOST_MATCHES = 60;
const totalSeconds = kernels.reduce((sum, kernel) => sum + (kernel.seconds ?? 0), 0);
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

// Selecting

/** Light up these nodes at every level. With calls, light up no other kernel that has a part of them. */
function select(nodeIds, callIds = [], from = null) {
  state.nodes = new Set(nodeIds);
  state.calls = new Set(callIds);
  state.lit = tags.map(
    ([own, calls]) =>
      own.some((id) => state.nodes.has(id)) &&
      (!calls.length || !callIds.length || calls.some((id) => state.calls.has(id))),
  );
  const home = callIds[0] ?? nodes[nodeIds[0]]?.home;
  for (const pane of panes) {
    pane.refresh();
    if (pane !== from) pane.reveal(home);
  }
  graph.refresh();
  if (from !== graph) graph.reveal();
  for (const [id, row] of timeRows) row.classList.toggle("lit", state.lit[kernels[id].tag]);
  showDetails();
}
const selectKernel = (id, from) => select(...tags[kernels[id].tag], from);

function showDetails() {
  const chips = (ids, chip) => [
    ...ids.slice(0, MOST_CHIPS).map(chip),
    ids.length > MOST_CHIPS ? `and ${ids.length - MOST_CHIPS} more` : "",
  ];
  const nodeChip = (id) => {
    const node = nodes[id];
    const about = { class: "chip", title: `${node.kind} ${node.name} ${node.type ?? ""}`, onclick: () => select([id]) };
    return html("button", about, html("b", {}, opOf(node)), state.nodes.size > 2 ? "…" + node.name.slice(-18) : node.name);
  };
  const kernelChip = (id) => {
    const { name, seconds, flops } = kernels[id];
    const figures = seconds ? [duration(seconds), percent(seconds / totalSeconds)] : [];
    if (seconds && flops) figures.push(`${(flops / seconds / 1e9).toFixed(0)} GFLOP/s`);
    return html("button", { class: "chip kernel", onclick: () => selectKernel(id) }, html("b", {}, name), figures.join(" · "));
  };
  const calls = [...kernels.keys()].filter((id) => state.lit[kernels[id].tag]);
  byId("details").replaceChildren(
    ...(state.nodes.size
      ? [...chips([...state.nodes], nodeChip), calls.length ? "runs in" : "needs no kernel", ...chips(calls, kernelChip)]
      : ["Click a node, a kernel or a line of code to see what it came from and what it became."]),
  );
}

// The levels. Only the lines in view exist as elements, so a pane of any length is quick.

const TOKEN = new RegExp(
  [
    /(?<string>"(?:[^"\\]|\\.)*")/,
    /(?<comment>(?:# |; |\/\/ ).*)/,
    /(?<op>\b(?:nn|tensor|arith|flow|kernel|loop)\.\w+|(?<=^\s+(?:%\w+ = )?)[a-z][\w.]*|^define)/,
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

  draw() {
    const first = Math.max(0, Math.floor(this.scroller.scrollTop / LINE) - 4);
    const shown = this.lines.slice(first, first + Math.ceil(this.scroller.clientHeight / LINE) + 8);
    this.rows.style.top = `${first * LINE}px`;
    this.rows.replaceChildren(...shown.map((_, k) => this.row(first + k)));
  }

  row(k) {
    const tag = this.lineTags[k];
    const classes = ["line", tag && "linked", this.isLit(k) && "lit", this.found.has(k) && "found"];
    // Dragging across a line is for copying it.
    const onclick = () => tag && getSelection().isCollapsed && select(...tags[tag], this);
    return html("div", { class: classes.filter(Boolean).join(" "), title: this.lines[k].trim(), onclick }, ...coloured(this.lines[k]));
  }

  /** The arrows stop at the lines that a search found, or else at the start of each lit run. */
  refresh() {
    const all = [...this.lines.keys()];
    const lit = all.filter((k) => this.isLit(k));
    const found = state.query ? all.filter((k) => this.lines[k].toLowerCase().includes(state.query)) : [];
    this.found = new Set(found);
    this.lit = lit;
    this.stops = found.length ? found : lit.filter((k) => !this.isLit(k - 1));
    const lines = counted(this.lines.length, "line");
    this.count.value = found.length ? `${found.length} found` : lit.length ? `${lit.length.toLocaleString("en")} of ${lines}` : lines;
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
    const isWork = (k) => !this.lines[k].includes("tensor.constant");
    const line = this.lit.find(isInCall) ?? this.lit.find(isWork) ?? this.lit[0];
    if (line !== undefined) this.scrollTo(line);
  }

  step(direction) {
    const here = this.line ?? -1;
    const next = direction > 0 ? this.stops.find((k) => k > here) : this.stops.findLast((k) => k < here);
    if (this.stops.length) this.scrollTo(next ?? this.stops.at(direction > 0 ? 0 : -1));
  }

  scrollTo(line) {
    this.line = line;
    this.scroller.scrollTo(0, (line - 3) * LINE);
    this.draw();
  }
}

function arrangePanes() {
  const shown = panes.filter((pane) => !pane.element.hidden).length;
  byId("panes").style.setProperty("--columns", shown <= 3 ? Math.max(shown, 1) : Math.ceil(shown / 2));
}

function levelSwitch(pane) {
  const button = html("button", { "aria-pressed": !pane.element.hidden }, pane.title);
  button.onclick = () => {
    pane.element.hidden = !pane.element.hidden;
    button.setAttribute("aria-pressed", !pane.element.hidden);
    arrangePanes();
    pane.scrollTo(pane.line ?? 0);
  };
  return button;
}

// The model's graph

class Graph {
  constructor() {
    const { boxes, width } = picture;
    this.element = byId("graph");
    this.rows = new Map();
    this.frames = new Map();
    const reach = boxes.reduce((most, box) => Math.max(most, Math.abs(box.x) + (box.nodes.length ? width / 2 : 0)), 0);
    this.size = [2 * reach + 24, boxes.reduce((most, box) => Math.max(most, box.y + box.height), 0) + 32];
    this.element.setAttribute("viewBox", [-reach - 12, -16, ...this.size].join(" "));
    for (const [from, to] of picture.edges) this.element.append(this.edge(boxes[from], boxes[to]));
    for (const box of boxes) if (box.nodes.length) this.element.append(this.box(box));
    this.zoom(Math.min(1, Math.max(0.8, (byId("canvas").clientWidth - 12) / this.size[0])));
  }

  edge(from, to) {
    const [top, middle] = [from.y + from.height, to.y - 13];
    const end = to.nodes.length ? "m-3.5 -4.5l3.5 4l3.5 -4" : `v${to.height}`;
    const bend = `V${Math.max(top, to.y - 26)}C${from.x} ${middle} ${to.x} ${middle - 6} ${to.x} ${to.y}`;
    return svg("path", { class: "edge", d: `M${from.x} ${top}${bend}${end}` });
  }

  box(box) {
    const { width, row, header } = picture;
    const top = box.kernels.length ? header : 0;
    const isPort = ["input", "output"].includes(nodes[box.nodes[0]].kind);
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
    if (top) {
      const seconds = box.kernels.reduce((sum, id) => sum + (kernels[id].seconds ?? 0), 0);
      const names = box.kernels.map((id) => kernels[id].name).join(" ");
      const about = { class: "head", onclick: () => select(box.nodes, box.kernels, this) };
      const head = strip(about, 0, header, clipped(names, 18), seconds ? duration(seconds) : "", names);
      const heat = percent(0.1 + 0.5 * Math.min(1, seconds / mostSeconds));
      if (seconds) head.style.setProperty("--tint", `color-mix(in srgb, var(--heat) ${heat}, var(--paper))`);
      group.append(head);
    }
    for (const [k, id] of box.nodes.entries()) {
      const node = nodes[id];
      const shape = briefShape(node.type);
      const about = { class: "node", "data-node": id, onclick: () => select([id], [], this) };
      const label = clipped(isPort ? node.name : opOf(node), 20);
      this.rows.set(id, strip(about, top + k * row, row, label, shape, `${node.name}\n${node.kind}\n${node.type}`));
      group.append(this.rows.get(id));
    }
    group.append(svg("rect", { class: "frame", ...outline }));
    this.frames.set(box, group);
    return group;
  }

  zoom(scale) {
    const canvas = byId("canvas");
    const middle = (canvas.scrollTop + canvas.clientHeight / 2) / (this.scale ?? Infinity);
    this.scale = Math.min(2, Math.max(0.1, scale));
    this.element.setAttribute("width", this.size[0] * this.scale);
    this.element.setAttribute("height", this.size[1] * this.scale);
    canvas.scrollTo((canvas.scrollWidth - canvas.clientWidth) / 2, middle * this.scale - canvas.clientHeight / 2);
  }

  refresh() {
    for (const [id, row] of this.rows) {
      row.classList.toggle("lit", state.nodes.has(id));
      row.classList.toggle("found", isFound(nodes[id]));
    }
    for (const [box, group] of this.frames) group.classList.toggle("lit", box.nodes.some((id) => state.nodes.has(id)));
  }

  reveal() {
    const ids = [...state.nodes].filter((id) => this.rows.has(id));
    const id = ids.find((id) => state.calls.has(nodes[id].home)) ?? ids[0];
    this.rows.get(id)?.scrollIntoView({ block: "center", inline: "center" });
  }
}

// Kernel times

function timeRow(id) {
  const { name, seconds, tag } = kernels[id];
  const members = tags[tag][0].map((node) => nodes[node]);
  const own = members.filter((node) => node.home === id);
  const bar = html("span", { class: "bar" });
  bar.style.setProperty("--share", percent(seconds / mostSeconds));
  return html(
    "li",
    { onclick: () => selectKernel(id) },
    html("code", {}, name),
    html("span", { class: "kinds" }, [...new Set((own.length ? own : members).map(opOf))].join(" ")),
    bar,
    html("span", { class: "figure" }, duration(seconds)),
  );
}

// Searching

const isFound = (node) => state.query !== "" && `${node.kind} ${node.name}`.toLowerCase().includes(state.query);

function search() {
  state.query = byId("search").value.trim().toLowerCase();
  const found = [...nodes.keys()].filter((id) => isFound(nodes[id]));
  const item = (id) => {
    const row = html("li", {}, html("b", {}, opOf(nodes[id])), nodes[id].name);
    row.onmousedown = () => select([id]); // a click would come after the list has closed
    return row;
  };
  byId("matches").replaceChildren(...found.slice(0, MOST_MATCHES).map(item));
  byId("matches").hidden = !found.length;
  for (const pane of panes) {
    pane.refresh();
    if (pane.found.size) pane.scrollTo(pane.stops[0]);
  }
  graph.refresh();
}

function moveThroughMatches(direction) {
  const items = [...byId("matches").children];
  if (!items.length) return panes.forEach((pane) => pane.step(direction));
  const here = items.findIndex((item) => item.classList.contains("current"));
  const next = items.at((Math.max(here, -(direction > 0)) + direction) % items.length);
  for (const item of items) item.classList.toggle("current", item === next);
  next.scrollIntoView({ block: "nearest" });
  next.onmousedown();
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

const slowestFirst = [...kernels.keys()].filter((id) => kernels[id].seconds).sort((a, b) => kernels[b].seconds - kernels[a].seconds);
const timeRows = new Map(slowestFirst.map((id) => [id, timeRow(id)]));
byId("times").append(...timeRows.values());
byId("profile").hidden = !timeRows.size;

const graph = new Graph();
byId("zoom-in").onclick = () => graph.zoom(graph.scale * 1.25);
byId("zoom-out").onclick = () => graph.zoom(graph.scale / 1.25);

byId("search").oninput = search;
byId("search").onfocus = () => (byId("matches").hidden = !byId("matches").children.length);
byId("search").onblur = () => (byId("matches").hidden = true);
document.onkeydown = onKey;

const drawn = nodes.filter((node) => node.type && !["input", "output"].includes(node.kind));
document.title = `${data.title} · stepwell`;
byId("title").textContent = data.title;
byId("summary").textContent = [counted(drawn.length, "node"), counted(kernels.length, "kernel"), data.target]
  .concat(totalSeconds ? duration(totalSeconds) : [])
  .join("  ·  ");
select([]);
