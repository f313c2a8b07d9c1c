// Draws the heat maps of page.html, from the data that page.cc writes.
"use strict";
const $ = id => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const canvas = $("map");
const pen = canvas.getContext("2d");
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

// Values come as codes, which rise with them: see Code() in page.cc.
const values = Array.from({length: 542}, (_, code) =>
    code && ((code - 1) % 90 + 10) * 10 ** (Math.floor((code - 1) / 90) - 7));
const spell = code => !code ? "< 1e-6" :
    values[code] < 0.00995 ? values[code].toExponential(1) : values[code].toPrecision(2);
const shareOf = value =>
    clamp($("scale").selectedIndex ? value : 1 + Math.log10(value) / 4, 0, 1);

function colourOf(share) {
  const along = share * (data.ramp.length - 1);
  const stop = Math.min(Math.floor(along), data.ramp.length - 2);
  return data.ramp[stop].map((low, c) => low + (data.ramp[stop + 1][c] - low) * (along - stop));
}

let shown;  // The utterance.
let view;   // Its visible part. Cell (t, u) is the square from (t, u) to (t + 1, u + 1).
let box;    // Where that is on the canvas.
const toX = t => box.left + (t - view.t) / view.frames * box.width;
const toY = u => box.top + box.height - (u - view.u) / view.rows * box.height;
const under = event => ({
  t: view.t + (event.offsetX - box.left) / box.width * view.frames,
  u: view.u + (box.top + box.height - event.offsetY) / box.height * view.rows});

async function unpack(utterance) {
  const bytes = Uint8Array.from(atob(utterance.cells), letter => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const codes = new Uint16Array(await new Response(stream).arrayBuffer());
  let total = 0;
  const path = utterance.path.map(([t, u, frames, advance, skips, code]) =>
      ({t, u, frames, advance, skips, code}));
  return {...utterance, path, frames: utterance.counts.length, rows: utterance.labels.length + 1,
          starts: utterance.counts.map(count => (total += count) - count),
          layers: [codes.subarray(0, total), codes.subarray(total)]};
}

function codeAt(layer, t, u) {
  const at = u - shown.firsts[t];
  return at >= 0 && at < shown.counts[t] ? shown.layers[layer][shown.starts[t] + at] : 0;
}

function write(text, x, y, align, colour = "#454c59", width) {
  pen.textAlign = align;
  pen.fillStyle = colour;
  pen.fillText(text, x, y, width);
}

// Where several cells share a pixel, the largest value shows.
function drawCells(t0, t1, u0, u1) {
  const width = Math.min(t1 - t0, Math.ceil(box.width));
  const height = Math.min(u1 - u0, Math.ceil(box.height));
  const codes = shown.layers[$("layer").selectedIndex];
  const pooled = new Uint16Array(width * height);
  for (let t = t0; t < t1; ++t) {
    const x = Math.floor((t - t0) * width / (t1 - t0));
    const first = shown.firsts[t];
    for (let u = Math.max(u0, first); u < Math.min(u1, first + shown.counts[t]); ++u) {
      const at = Math.floor((u1 - 1 - u) * height / (u1 - u0)) * width + x;
      pooled[at] = Math.max(pooled[at], codes[shown.starts[t] + u - first]);
    }
  }
  const colours = new Uint32Array(
      Uint8ClampedArray.from(values.flatMap(value => [...colourOf(shareOf(value)), 255])).buffer);
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let at = 0; at < pooled.length; ++at) pixels[at] = colours[pooled[at]];
  const tile = Object.assign(document.createElement("canvas"), {width, height});
  tile.getContext("2d").putImageData(image, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(tile, toX(t0), toY(u1), toX(t1) - toX(t0), toY(u0) - toY(u1));
}

function drawValues(t0, t1, u0, u1) {
  if (box.width / view.frames < 44 || box.height / view.rows < 30) return;
  for (let t = t0; t < t1; ++t) {
    for (let u = u0; u < u1; ++u) {
      const code = codeAt($("layer").selectedIndex, t, u);
      const ink = shareOf(values[code]) > 0.66 ? "#fff" : "#10141c";
      if (code) write(spell(code), toX(t) + 3, toY(u + 1) + 9, "left", ink);
    }
  }
}

function drawPath() {
  pen.lineJoin = "round";
  pen.lineWidth = box.width / view.frames > 6 ? 2.5 : 1.5;
  for (const skips of [0, 1]) {
    pen.beginPath();
    shown.path.forEach((arc, index) => {
      if (arc.skips !== skips) return;
      if (shown.path[index - 1]?.skips !== skips) pen.moveTo(toX(arc.t + .5), toY(arc.u + .5));
      pen.lineTo(toX(arc.t + arc.frames + .5), toY(arc.u + arc.advance + .5));
    });
    pen.strokeStyle = "#fff";
    if (skips) pen.stroke();  // It fills the gaps between the dashes.
    pen.setLineDash(skips ? [5, 3] : []);
    pen.strokeStyle = data.colours[skips];
    pen.stroke();
  }
}

// Round numbers from `low` to `high`, at least `gap` apart.
function ticks(low, high, gap) {
  const power = 10 ** Math.floor(Math.log10(gap));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= gap * 0.999);
  const found = [];
  for (let n = Math.ceil(low / step); n * step <= high; ++n) found.push(+(n * step).toPrecision(9));
  return found;
}

function drawAxes() {
  const bottom = box.top + box.height;
  const unit = data.shift || 1;
  const gap = Math.max(1, 60 * view.frames / box.width);
  for (const at of ticks((view.t - .5) * unit, (view.t + view.frames - .5) * unit, gap * unit)) {
    write(at, toX(at / unit + .5), bottom + 14, "center");
    pen.fillRect(toX(at / unit + .5), bottom, 1, 4);
  }
  write(data.shift ? "seconds" : "frame", box.left + box.width / 2, bottom + 32, "center");
  const named = box.height / view.rows >= 12;
  const rowGap = named ? 1 : 32 * view.rows / box.height;
  for (const u of ticks(view.u - .5, view.u + view.rows - .5, rowGap)) {
    const text = named ? shown.labels[u - 1] ?? "" : u;
    write(text, box.left - 8, toY(u + .5), "right", undefined, box.left - 26);
    pen.fillRect(box.left - 4, toY(u + .5), 4, 1);
  }
  pen.save();
  pen.rotate(-Math.PI / 2);
  write("position", -box.top - box.height / 2, 7, "center");
  pen.restore();
}

function drawColourBar() {
  const left = box.left + box.width + 16;
  const height = Math.min(200, box.height);
  for (let y = 0; y < height; ++y) {
    pen.fillStyle = `rgb(${colourOf(1 - y / height)})`;
    pen.fillRect(left, box.top + y, 12, 1);
  }
  pen.strokeRect(left, box.top, 12, height);
  for (const value of $("scale").selectedIndex ? [0, .25, .5, .75, 1] : [1e-4, .001, .01, .1, 1]) {
    write(value, left + 17, box.top + height * (1 - shareOf(value)), "left");
  }
}

function draw() {
  if (!shown) return;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  box = {left: 104, top: 8, width: Math.max(40, canvas.clientWidth - 176),
         height: canvas.clientHeight - 48};
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px Helvetica, Arial, sans-serif";
  pen.textBaseline = "middle";
  const cells = [Math.floor(view.t), Math.min(shown.frames, Math.ceil(view.t + view.frames)),
                 Math.floor(view.u), Math.min(shown.rows, Math.ceil(view.u + view.rows))];
  pen.save();
  pen.rect(box.left, box.top, box.width, box.height);
  pen.clip();
  drawCells(...cells);
  if ($("path").checked) drawPath();
  drawValues(...cells);
  pen.restore();
  pen.strokeStyle = "#c5cad3";
  pen.strokeRect(box.left, box.top, box.width, box.height);
  drawAxes();
  drawColourBar();
}

// Shows that many frames and rows, with the point (t, u) at a given share of the width and height.
function look(frames, rows, {t, u}, across = .5, up = .5) {
  frames = clamp(frames, Math.min(6, shown.frames), shown.frames);
  rows = clamp(rows, Math.min(6, shown.rows), shown.rows);
  view = {frames, rows, t: clamp(t - across * frames, 0, shown.frames - frames),
          u: clamp(u - up * rows, 0, shown.rows - rows)};
  draw();
}
const showAll = () => look(Infinity, Infinity, {t: 0, u: 0});

function describe(t, u) {
  const time = data.shift ? ` (${+(t * data.shift).toPrecision(7)} s)` : "";
  const lines = [`frame ${t}${time}, position ${u}`, `visited: ${spell(codeAt(0, t, u))}`];
  if (u < shown.labels.length) lines.push(`emits ${shown.labels[u]}: ${spell(codeAt(1, t, u))}`);
  const arc = shown.path.findLast(arc => arc.t === t && arc.u === u);
  if (arc) lines.push(arc.skips ? "the best path skips from here" : "on the best path");
  return lines.join("\n");
}

function hover(event) {
  const {t, u} = under(event);
  const tip = $("tip");
  tip.hidden = !(t >= view.t && t < view.t + view.frames && u >= view.u && u < view.u + view.rows);
  if (tip.hidden) return;
  tip.textContent = describe(Math.floor(t), Math.floor(u));
  tip.style.left = Math.min(event.clientX + 16, innerWidth - tip.offsetWidth - 4) + "px";
  tip.style.top = Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4) + "px";
}

function labelButton(arc) {
  const button = document.createElement("button");
  button.textContent = shown.labels[arc.u];
  button.className = arc.skips ? "skipped" : "";
  button.title = `frame ${arc.t}, ${arc.skips ? "skipped" : "confidence " + spell(arc.code)}`;
  button.style.setProperty("--sure", 100 * values[arc.code] + "%");
  button.onclick = () => look(box.width / 50, box.height / 36, {t: arc.t + .5, u: arc.u + 1});
  return button;
}

async function choose() {
  const index = $("utterance").selectedIndex;
  const unpacked = await unpack(data.utterances[index]);
  if (index !== $("utterance").selectedIndex) return;
  shown = unpacked;
  document.title = $("title").textContent = data.title || shown.id;
  $("summary").textContent = shown.summary;
  $("labels").replaceChildren();
  for (const arc of shown.path) if (arc.advance) $("labels").append(labelButton(arc));
  showAll();
}

let held;  // The point being dragged.
canvas.onpointerdown = event => {
  held = under(event);
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointerup = canvas.onpointercancel = () => { held = undefined; };
canvas.onpointerleave = () => { $("tip").hidden = true; };
function keepUnderPointer(event, point, factor) {
  const {t, u} = under(event);
  look(view.frames * factor, view.rows * factor, point, (t - view.t) / view.frames,
       (u - view.u) / view.rows);
}
canvas.onpointermove = event => {
  if (!shown) return;
  if (held) keepUnderPointer(event, held, 1);
  hover(event);
};
canvas.addEventListener("wheel", event => {
  event.preventDefault();
  keepUnderPointer(event, under(event), Math.exp(event.deltaY * (event.deltaMode ? .06 : .002)));
  hover(event);
}, {passive: false});
canvas.ondblclick = $("reset").onclick = showAll;
$("layer").onchange = $("scale").onchange = $("path").onchange = draw;
$("utterance").onchange = choose;
for (const {id} of data.utterances) $("utterance").add(new Option(id));
$("utterance").hidden = data.utterances.length < 2;
new ResizeObserver(draw).observe(canvas);
choose();
