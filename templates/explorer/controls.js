// Keeps the controls, the heatmap, the drawings and the URL hash in sync.

const { first, last, total, base } = data.steps;
const formatCounter = (step) => formatMessage("step_of", { step: step + base, base, top: total - 1 + base });
const stepCount = last - first + 1;
const TOKEN_PAGE_SIZE = 200;
const PLAY_MILLISECONDS = clamp(14000 / stepCount, 120, 1200);
let playbackTimer = null;

const getPlaybackDirection = () => (state.view.direction === "backward" ? -1 : 1);

function setSelectOptions(id, choices, selectedValue) {
  byId(id).replaceChildren(...choices.map(([value, text]) => new Option(text, value, false, value === selectedValue)));
  byId(id).parentNode.hidden = choices.length < 2;
}

function showView() {
  const { view } = state;
  byId("remarks").textContent = view.remarks;
  byId("unit").max = view.order.length - 1;
  byId("unit").parentNode.hidden = view.order.length < 2;
  const layers = [...new Set(data.views.map(({ layer }) => layer))];
  const directions = data.views.filter(({ layer }) => layer === view.layer).map(({ direction }) => direction);
  setSelectOptions("layer", layers.map((layer) => [layer, layer]), view.layer);
  setSelectOptions("direction", directions.map((direction) => [direction, data.words[direction]]), view.direction);
  const mapped = view.signals.filter(({ map }) => map);
  setSelectOptions("signal", mapped.map(({ signal, role, plain }) => [signal, `${role} ${plain}`]));
  const rowCount = Math.max(...mapped.map(({ map }) => map.rowCount));
  byId("time").style.setProperty("--unit-digits", String(rowCount - 1).length);
  showLayout();
}

function showTokens() {
  const strip = byId("tokens");
  const index = state.step - first;
  const start = index - (index % TOKEN_PAGE_SIZE);
  if (strip.start !== start) {
    const tokens = data.tokens.slice(start, start + TOKEN_PAGE_SIZE);
    strip.replaceChildren(...tokens.map((token, at) => createSpan(token, { step: first + start + at })));
    strip.start = start;
  }
  strip.querySelector("[aria-current]")?.removeAttribute("aria-current");
  const chip = strip.children[index - start];
  chip.setAttribute("aria-current", "step");
  const { offsetLeft: left, offsetWidth: width } = chip;
  strip.scrollLeft = clamp(strip.scrollLeft, left + width + 60 - strip.clientWidth, left - 60);
  const column = strip.clientWidth / stepCount;
  strip.classList.toggle("running", [...strip.children].some((token) => token.offsetWidth > column));
}

function showSelection() {
  const { view, step, unit, signal } = state;
  if (data.tokens.length) showTokens();
  byId("step").value = step;
  byId("counter").textContent = formatCounter(step);
  if (byId("unit").valueAsNumber !== unit) byId("unit").value = unit;
  Object.assign(byId("column").style, {
    left: formatPercent((step - first) / stepCount),
    width: formatPercent(1 / stepCount),
  });
  const rows = view.order.length;
  Object.assign(byId("row").style, {
    top: formatPercent(view.order.indexOf(unit) / rows),
    height: formatPercent(1 / rows),
  });
  byId("row").hidden = !getSignalData(signal).byUnit || rows < 2;
  showUnitLabels();
  fillSlots(byId("drawing"));
  fillTooltip();
}

// Browsers limit how often the URL may change, so a drag, a held key or playing writes it only at its end.
function writeUrlHash() {
  const { view: { layer, direction }, step, unit, signal, pin } = state;
  const parameters = new URLSearchParams({ step, unit, layer, direction, signal, ...(pin && { pin }) });
  try {
    history.replaceState(null, "", `#${parameters}`);
  } catch {
    // A frame without its own URL keeps the selection only while it is open.
  }
}

function applySelection(change) {
  const { view, step, unit, signal, pin } = { ...state, ...change };
  const before = { ...state };
  state.view = view;
  state.step = clamp(step, first, last);
  state.unit = clamp(unit, 0, view.order.length - 1);
  state.signal = getSignalData(signal)?.map ? signal : view.memory;
  state.pin = getSignalData(pin)?.symbol ? pin : null;
  if (view !== before.view) showView();
  if (state.pin !== before.pin) updateHighlight();
  if (view !== before.view || state.signal !== before.signal) showMap();
  showSelection();
}

function commitSelection(change) {
  applySelection(change);
  writeUrlHash();
}

function findView(layer, direction) {
  const views = data.views.filter((view) => view.layer === layer);
  return views.find((view) => view.direction === direction) ?? views[0];
}

function readUrlHash() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const getInteger = (name, fallback) => (/^\d+$/.test(parameters.get(name)) ? Number(parameters.get(name)) : fallback);
  const fallback = data.views[data.start.view];
  applySelection({
    view: findView(getInteger("layer", fallback.layer), parameters.get("direction") ?? fallback.direction) ?? fallback,
    step: getInteger("step", data.start.step),
    unit: getInteger("unit", data.start.unit),
    signal: parameters.get("signal"),
    pin: parameters.get("pin"),
  });
}

// Plays in the order in which the steps were computed, and from the start if it stands at the end.
function setPlaying(isOn) {
  const getEndpoints = () => (getPlaybackDirection() > 0 ? [first, last] : [last, first]);
  clearInterval(playbackTimer);
  playbackTimer = !isOn ? null : setInterval(() => {
    applySelection({ step: state.step + getPlaybackDirection() });
    if (state.step === getEndpoints()[1]) setPlaying(false);
  }, PLAY_MILLISECONDS);
  byId("play").classList.toggle("playing", isOn);
  byId("play").setAttribute("aria-label", data.words[isOn ? "explorer_pause" : "explorer_play"]);
  byId("counter").setAttribute("aria-live", isOn ? "off" : "polite");
  commitSelection(isOn && state.step === getEndpoints()[1] ? { step: getEndpoints()[0] } : {});
}

function selectFromHeatmap(event) {
  const { left, top, width, height } = byId("heatmap").getBoundingClientRect();
  const { order } = state.view;
  const row = clamp(Math.floor(((event.clientY - top) / height) * order.length), 0, order.length - 1);
  const step = first + Math.floor(((event.clientX - left) / width) * stepCount);
  applySelection({ step, unit: getSignalData(state.signal).byUnit ? order[row] : state.unit });
}

// Pins a signal's highlight, and shows its heatmap if it has one.
function togglePinned(target) {
  const signal = target?.dataset.signal ?? null;
  const pin = signal === state.pin ? null : signal;
  commitSelection({ pin, signal: getSignalData(pin)?.map ? pin : state.signal });
}

function handleKeyDown(event) {
  const { step, unit, view: { order } } = state;
  const moveUnit = (by) => applySelection({ unit: order[order.indexOf(unit) + by] ?? unit });
  const stride = event.shiftKey ? 10 : 1;
  const action = {
    ArrowLeft: () => applySelection({ step: step - stride }),
    ArrowRight: () => applySelection({ step: step + stride }),
    ArrowUp: () => moveUnit(-1),
    ArrowDown: () => moveUnit(1),
    Home: () => applySelection({ step: first }),
    End: () => applySelection({ step: last }),
    Escape: () => {
      applySelection({ pin: null });
      clearHover();
    },
    Enter: () => togglePinned(event.target.closest(TARGETS)),
    " ": () => setPlaying(!playbackTimer),
  }[event.key];
  const controls = ["Enter", " "].includes(event.key) ? "button, select, #unit" : "select, #unit";
  const isHandledByControl = event.target.matches(controls);
  if (!action || isHandledByControl || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action();
  if (!event.repeat) writeUrlHash();
}

const on = (id, type, listener) => byId(id).addEventListener(type, listener);
on("play", "click", () => setPlaying(!playbackTimer));
on("previous", "click", () => commitSelection({ step: state.step - 1 }));
on("next", "click", () => commitSelection({ step: state.step + 1 }));
on("step", "input", ({ target }) => applySelection({ step: target.valueAsNumber }));
on("step", "change", writeUrlHash);
on("unit", "input", ({ target }) => {
  if (Number.isInteger(target.valueAsNumber)) commitSelection({ unit: target.valueAsNumber });
});
on("unit", "change", () => applySelection({}));
on("layer", "change", ({ target }) => commitSelection({ view: findView(Number(target.value), state.view.direction) }));
on("direction", "change", ({ target }) => commitSelection({ view: findView(state.view.layer, target.value) }));
on("signal", "change", ({ target }) => commitSelection({ signal: target.value }));
on("tokens", "click", ({ target }) => commitSelection({ step: target.step ?? state.step }));
on("drawing", "click", ({ target }) => togglePinned(target.closest(TARGETS)));
// Only a mouse drags. A touch may be a scroll, so it selects through the click that a tap ends in.
on("heatmap", "pointerdown", (event) => {
  if (event.pointerType !== "mouse") return;
  byId("heatmap").setPointerCapture(event.pointerId);
  selectFromHeatmap(event);
});
on("heatmap", "pointermove", (event) => event.pointerType === "mouse" && event.buttons && selectFromHeatmap(event));
on("heatmap", "click", (event) => {
  selectFromHeatmap(event);
  writeUrlHash();
});
addEventListener("keydown", handleKeyDown);
addEventListener("keyup", ({ key }) => key.startsWith("Arrow") && writeUrlHash());
addEventListener("hashchange", readUrlHash);
addEventListener("resize", () => {
  showLayout();
  showMap();
  showUnitLabels();
});

Object.assign(byId("step"), { min: first, max: last });
byId("counter").dataset.longest = formatCounter(last);
for (const step of data.ticks) {
  byId("ticks").append(createSpan(step + base, { style: `left: ${formatPercent((step - first + 0.5) / stepCount)}` }));
}
readUrlHash();
showLayout(); // the drawings may have added a scroll bar
