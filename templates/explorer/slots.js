// Fills the slots of the drawings. Python computed every number, how it is printed and where it stands.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const tokenOutlines = new Map(data.tokenOutlines);
const PAST_CHARACTERS = 60; // shown before the current token in a saved figure

// What is shown: one layer in one direction, a step, a unit, the heatmap's signal and the pinned signal.
const state = { view: null, step: data.start.step, unit: data.start.unit, signal: "", pin: null };

// Decodes integers of `bits` bits each, least significant bit first.
function unpackIndices(packed) {
  if (!packed.array) {
    const bytes = atob(packed.base64);
    packed.array = new Uint32Array(packed.length);
    for (let index = 0, offset = 0; index < packed.length; index++) {
      for (let bit = 0; bit < packed.bits; bit++, offset++) {
        packed.array[index] |= ((bytes.charCodeAt(offset >> 3) >> (offset & 7)) & 1) << bit;
      }
    }
  }
  return packed.array;
}

const getSignalData = (signal) => state.view.signals.find((signalData) => signalData.signal === signal);
const formatMessage = (key, slots) => data.words[key].replace(/\{(\w+)\}/g, (_, name) => slots[name]);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const parseNumber = (text) => Number(text.replaceAll("−", "-").replace("∞", "Infinity"));
// A colour is '#rrggbb', or '#rrggbbrrggbb' for the light and the dark scheme.
const listFillAttributes = (colour) =>
  [["fill", colour.slice(0, 7)], ...(/^#\w{12}$/.test(colour) ? [["data-dark-fill", `#${colour.slice(7)}`]] : [])];
const formatFill = (colour) => listFillAttributes(colour).map(([name, value]) => `${name}="${value}"`).join(" ");
const getTextTable = (table) => (table.textTable ??= table.texts.split(" "));

// Returns, for each unit at the current step, an index into the signal's texts, which are in ascending order.
function getCodes(signal) {
  const { width, codes } = getSignalData(signal);
  const start = (state.step - data.steps.first) * width;
  return unpackIndices(codes).subarray(start, start + width);
}

function getText(signal, unit) {
  const codes = getCodes(signal);
  return getTextTable(getSignalData(signal))[codes[unit % codes.length]];
}

const getTexts = (signal) => Array.from(getCodes(signal), (_, unit) => getText(signal, unit));

// Returns the texts of the selected row of a matrix with `count` columns, or of a whole vector of `count` entries.
const getRowTexts = (signal, count) => Array.from({ length: count }, (_, i) => getText(signal, state.unit * count + i));

function getRange(signal) {
  const [texts, ascending] = [getTextTable(getSignalData(signal)), getCodes(signal).toSorted()];
  return { low: texts[ascending[0]], high: texts[ascending.at(-1)] };
}

function getBarValues(signal) {
  const signalData = getSignalData(signal);
  signalData.valueTable ??= (signalData.barValues ?? signalData.texts).split(" ").map(parseNumber);
  return Float64Array.from(getCodes(signal), (code) => signalData.valueTable[code]);
}

// Returns an operand's text where the equation prints it with extra digits, and otherwise undefined.
function getOperandText(equation, signal) {
  const table = state.view.arithmetic.find((candidate) => candidate.signal === equation);
  if (!table?.operands.includes(signal)) return undefined;
  const isRefined = unpackIndices(table.isRefined);
  const index = (state.step - data.steps.first) * state.view.order.length + state.unit;
  if (!isRefined[index]) return undefined;
  let rowCount = 0;
  table.rows ??= isRefined.map((flag) => (rowCount += flag) - 1);
  const offset = table.rows[index] * table.operands.length + table.operands.indexOf(signal);
  return getTextTable(table)[unpackIndices(table.codes)[offset]];
}

function getPastTokens() {
  const now = state.step - data.steps.first;
  let [start, length] = [now, 0];
  while (start > 0 && length < PAST_CHARACTERS) length += data.tokens[--start].length || 1;
  return data.tokens.slice(start, now);
}

// Returns a slot's tokens, or the characters of its number.
function getSlotContent({ slot, signal, index, brackets, equation, column, count }) {
  if (slot === "past") return getPastTokens();
  if (slot === "token") return [data.tokens[state.step - data.steps.first]];
  if (slot === "step") return [...String(state.step + data.steps.base)];
  if (slot === "unit") return [...String(state.unit)];
  if (slot === "entries") return [...`[${getRowTexts(signal, count).join("\u2002")}]`];
  if (column !== undefined) return [...getRowTexts(signal, count)[column]];
  if (slot !== "value") return [...getRange(signal)[slot]];
  const text = getOperandText(equation, signal) ?? getText(signal, index ?? state.unit);
  return [...(brackets && text.startsWith("−") ? `(${text})` : text)];
}

// Slots are paths, because a browser takes much longer to change a <use> for each digit.
function fillLine(group) {
  const { x, y, drop, size, lead, anchor, maxWidth, parts } = state.view.lines[group.dataset.line];
  const contents = parts.map((part) => (part.slot ? getSlotContent(part) : [part.text]));
  const text = contents.flat().join("");
  if (group.shownText === text) return;
  const line = group.firstElementChild;
  if (group.shownText === undefined) {
    line.innerHTML = parts.map(({ slot, fill, svg }) => (slot ? `<path ${formatFill(fill)}/>` : `<g>${svg}</g>`)).join("");
  }
  let [cursor, anchorX] = [0, 0];
  parts.forEach(({ slot, font, width }, index) => {
    if (slot) {
      let outline = "";
      for (const key of contents[index]) {
        const isToken = slot === "past" || slot === "token";
        const glyphOutline = isToken ? tokenOutlines.get(key) : data.numberOutlines[font][key];
        outline += `M${Math.round(cursor)} 0${glyphOutline.outline}`;
        cursor += glyphOutline.width;
      }
      line.children[index].setAttribute("d", outline);
    } else {
      line.children[index].setAttribute("transform", `matrix(1 0 0 -1 ${Math.round(cursor)} 0)`);
      cursor += width;
    }
    if (index < lead) anchorX = anchor * cursor;
  });
  const scale = Math.min(size / 1000, maxWidth / cursor);
  const matrix = [scale, 0, 0, -scale, x - anchorX * scale, y + drop * 1000 * scale].map((n) => +n.toFixed(7));
  line.setAttribute("transform", `matrix(${matrix.join(" ")})`);
  group.shownText = text;
  if (group.hasAttribute("aria-label")) group.setAttribute("aria-label", text);
}

const queryCached = (group, selector) => ((group.parts ??= {})[selector] ??= group.querySelectorAll(selector));

// Returns a bar's height as a fraction of the strip: from 0 to 1, plus the overflow.
function getBarFraction({ low, high, overflow }, value) {
  const fraction = (value - low) / (high - low) || 0;
  const inside = clamp(fraction, 0, 1);
  return fraction === inside ? fraction : inside + overflow * Math.tanh(fraction - inside);
}

// Bars stand one apart and rise in hundredths of the strip, so the paths are short and serve both panels.
function buildBarPaths(strip, values) {
  const zero = getBarFraction(strip, 0);
  const outlines = ["", ""]; // positive bars, negative bars
  const ascending = strip.ranks && values.toSorted();
  (strip.ranks?.map((rank) => ascending[rank]) ?? values).forEach((value, bar) => {
    if (value) outlines[value > 0 ? 0 : 1] += `M${bar} 0V${Math.round(100 * (getBarFraction(strip, value) - zero))}`;
  });
  return outlines;
}

function fillStrip(group, strip, values, outlines) {
  const [left, top, right, bottom] = strip.box;
  const level = (value) => (bottom - (bottom - top) * getBarFraction(strip, value)).toFixed(3);
  const pitch = (right - left) / strip.bars;
  queryCached(group, ".bars path").forEach((path, index) => {
    if (!path.hasAttribute("transform")) {
      path.setAttribute("transform", `matrix(${pitch} 0 0 ${(top - bottom) / 100} ${left + pitch / 2} ${level(0)})`);
    }
    path.setAttribute("d", outlines[index]);
  });
  const ascending = strip.ranks && values.toSorted();
  const pinned = values[state.unit];
  const position = ascending ? (ascending.indexOf(pinned) + ascending.lastIndexOf(pinned)) / 2 : state.unit;
  const x = (left + ((position + 0.5) * (right - left)) / values.length).toFixed(3);
  const y = level(values[state.unit]);
  for (const stem of queryCached(group, ".pin path")) stem.setAttribute("d", `M${x} ${level(0)}V${y}`);
  for (const head of queryCached(group, ".pin circle")) {
    head.setAttribute("cx", x);
    head.setAttribute("cy", y);
  }
}

// Returns the index in a heat map's colours of `value`.
function getColourIndex({ colours, limit }, value) {
  const levels = (colours.length - 1) / 2;
  return levels + Math.sign(value) * Math.round(levels * Math.min(1, Math.abs(value / limit)));
}

// Returns one path for each colour. A tile that covers several entries shows the one of largest magnitude.
function buildTiles(heatmap, values) {
  const { box: [left, top, right, bottom], rowStarts: rows, columnStarts: columns, inset } = heatmap;
  const [width, height] = [(right - left) / (columns.length - 1), (bottom - top) / (rows.length - 1)];
  const [innerWidth, innerHeight] = [width, height].map((side) => (side - 2 * inset).toFixed(3));
  const outlines = new Map();
  for (let row = 0; row < rows.length - 1; row++) {
    for (let column = 0; column < columns.length - 1; column++) {
      let largest = values[rows[row] * columns.at(-1) + columns[column]];
      for (let i = rows[row]; i < rows[row + 1]; i++) {
        for (let j = columns[column]; j < columns[column + 1]; j++) {
          const value = values[i * columns.at(-1) + j];
          if (Math.abs(value) > Math.abs(largest)) largest = value;
        }
      }
      const colour = heatmap.colours[getColourIndex(heatmap, largest)] ?? heatmap.nanColour;
      const [x, y] = [left + column * width + inset, top + row * height + inset].map((n) => n.toFixed(3));
      outlines.set(colour, `${outlines.get(colour) ?? ""}M${x} ${y}h${innerWidth}v${innerHeight}h-${innerWidth}Z`);
    }
  }
  return Array.from(outlines, ([colour, outline]) => `<path ${formatFill(colour)} d="${outline}"/>`).join("");
}

function fillHeatmapCard(group, { signal, name, heatmap, numbered }) {
  const { sliceLength, rowOffsets, numberColours } = heatmap;
  const [values, start] = [getBarValues(signal), numbered ? state.unit * sliceLength : 0];
  const slice = values.subarray(start, start + sliceLength);
  queryCached(group, ".tiles")[0].innerHTML = buildTiles(heatmap, heatmap.isImage ? slice : values);
  const texts = rowOffsets ? getRowTexts(signal, sliceLength) : [];
  group.setAttribute("data-value", texts.map(parseNumber).join(" "));
  group.setAttribute("aria-label", [name, numberColours && texts.join(", ")].filter(Boolean).join(" = ") || signal);
  queryCached(group, ".selected-row")[0]?.setAttribute("transform", `translate(0 ${rowOffsets[state.unit]})`);
  queryCached(group, ".number").forEach((number, column) => {
    const colour = numberColours[getColourIndex(heatmap, slice[column] || 0)];
    for (const attribute of listFillAttributes(colour)) number.setAttribute(...attribute);
  });
}

function fillCard(group, outlines) {
  const card = state.view.cards[group.dataset.card];
  if (card.heatmap) return fillHeatmapCard(group, card);
  const { signal, name, strip, gauges, isSummary, numbered } = card;
  const values = getBarValues(signal);
  const texts = !isSummary ? getTexts(signal) : numbered ? [getText(signal, state.unit)] : [];
  group.setAttribute("data-value", texts.map(parseNumber).join(" "));
  group.setAttribute("aria-label", [name, texts.join(", ")].filter(Boolean).join(" = ") || signal);
  if (strip && !outlines.has(signal)) outlines.set(signal, buildBarPaths(strip, values));
  if (strip) fillStrip(group, strip, values, outlines.get(signal));
  queryCached(group, ".gauges rect").forEach((gauge, row) => {
    const [left, , right] = gauges[row];
    const unit = isSummary ? state.unit : row;
    gauge.setAttribute("width", ((right - left) * clamp(values[unit] || 0, 0, 1)).toFixed(3));
  });
}

function fillSlots(root) {
  const outlines = new Map();
  root.querySelectorAll("[data-card]").forEach((group) => fillCard(group, outlines));
  root.querySelectorAll("[data-line]").forEach(fillLine);
}
