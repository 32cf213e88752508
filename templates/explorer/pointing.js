// Highlights one signal in both styles and in the equations, and shows its value in a tooltip.

const TARGETS = "#drawing :is(.wire, .node, .value, .term, .name)";
const MAX_LISTED_VALUES = 4; // a wider signal shows the selected unit's value, or its range
let hoveredElement = null; // the element under the pointer or in focus

function formatTooltipValue(signalData) {
  if (signalData.width <= MAX_LISTED_VALUES) return ["= " + getTexts(signalData.signal).join(", "), ""];
  if (signalData.byUnit && signalData.rank === 1) {
    return ["= " + getText(signalData.signal, state.unit), formatMessage("unit", state)];
  }
  return [formatMessage("range", getRange(signalData.signal)), ""];
}

function fillTooltip() {
  byId("tip").hidden = !hoveredElement;
  if (!hoveredElement) return;
  const signalData = getSignalData(hoveredElement.dataset.signal);
  byId("tip").innerHTML = `<span class="role"></span>${signalData.symbol}<b></b><small></small>`;
  const texts = [signalData.role, ...formatTooltipValue(signalData)];
  byId("tip").querySelectorAll("span, b, small").forEach((part, index) => {
    part.textContent = texts[index];
    part.hidden = !texts[index];
  });
}

// Positions the tooltip above the target, or below it where it would cover the signal's card or leave the viewport.
function positionTooltip(x, top, bottom) {
  const { offsetWidth: width, offsetHeight: height, style } = byId("tip");
  const left = clamp(x - width / 2, 8, document.documentElement.clientWidth - width - 8);
  const card = hoveredElement.closest("svg").querySelector(".value.lit")?.getBoundingClientRect();
  const coversCard = (y) =>
    card && left < card.right && left + width > card.left && y < card.bottom && y + height > card.top;
  const above = top - height - 6;
  const isFree = (y) => y > byId("player").offsetHeight && !coversCard(y);
  const y = [above, bottom + 6].find(isFree) ?? (card?.bottom ?? bottom) + 6;
  Object.assign(style, { left: `${scrollX + left}px`, top: `${scrollY + y}px` });
}

function updateHighlight() {
  const signal = hoveredElement?.dataset.signal ?? state.pin ?? undefined;
  for (const part of document.querySelectorAll(TARGETS)) part.classList.toggle("lit", part.dataset.signal === signal);
  byId("drawing").classList.toggle("pointing", signal !== undefined);
  if (signal !== undefined) document.body.style.setProperty("--lit", getSignalData(signal).colour);
  fillTooltip();
}

function handlePointer(event) {
  const target = event.target.closest?.(TARGETS) ?? null;
  if (target !== hoveredElement) {
    hoveredElement = target;
    updateHighlight();
  }
  if (!target) return;
  const { left, width, top, bottom } = target.getBoundingClientRect();
  if (target.matches(".wire")) positionTooltip(event.clientX, event.clientY - 8, event.clientY + 16);
  else positionTooltip(left + width / 2, top, bottom);
}

function clearHover() {
  hoveredElement = null;
  updateHighlight();
}

// A browser does not scroll to a focused element that only the sticky player covers.
function revealFocus({ target }) {
  if (!target.matches?.(":focus-visible") || byId("player").contains(target)) return;
  const overlap = byId("player").offsetHeight + 8 - target.getBoundingClientRect().top;
  if (overlap > 0) scrollBy(0, -overlap);
}

addEventListener("focusin", revealFocus);
for (const type of ["pointermove", "pointerdown", "focusin"]) addEventListener(type, handlePointer);
addEventListener("pointercancel", clearHover); // a touch became a scroll
document.documentElement.addEventListener("mouseleave", handlePointer);
