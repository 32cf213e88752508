// Chooses the layout and the scale of the drawings for the page's width, and reports the page's height to a frame.

const MIN_FONT_PIXELS = 11;
const MIN_COMPACT_FONT_PIXELS = 10; // on a screen under 390 px; below this, a drawing scrolls sideways
const MAX_UNIT_PIXELS = { beside: 26, stacked: 22 };
const CONTROLS_HEIGHT = 390; // of everything above the drawings, in pixels
const pageScale = Number(document.documentElement.style.getPropertyValue("--scale"));
let shownParts = null;

// Returns the first layout whose text is large enough at the page's width, with the length of a unit in pixels.
function selectLayout() {
  const { full, compact } = state.view;
  const getFittingUnit = (layout, arrangement) => byId("drawing").clientWidth / layout.widths[arrangement];
  const minUnit = MIN_FONT_PIXELS / full.fontSize;
  const arrangement = ["beside", "stacked"].find((name) => getFittingUnit(full, name) >= minUnit * pageScale);
  if (!arrangement) {
    const unit = Math.min(getFittingUnit(compact, "stacked"), MAX_UNIT_PIXELS.stacked * pageScale);
    const isScrolling = unit * compact.fontSize < MIN_COMPACT_FONT_PIXELS && unit < MAX_UNIT_PIXELS.stacked * pageScale;
    return { layout: compact, arrangement: "stacked", unit: isScrolling ? MIN_FONT_PIXELS / compact.fontSize : unit };
  }
  // Side by side, the drawings shrink to the window's height, unless that follows the page's.
  const hasFixedHeight = arrangement === "beside" && !document.documentElement.classList.contains("autosized");
  const heightLimit = hasFixedHeight ? (innerHeight - CONTROLS_HEIGHT) / full.height : Infinity;
  const preferredUnit = pageScale * clamp(heightLimit, minUnit, MAX_UNIT_PIXELS[arrangement]);
  return { layout: full, arrangement, unit: Math.min(preferredUnit, getFittingUnit(full, arrangement)) };
}

function showLayout() {
  const { layout, arrangement, unit } = selectLayout();
  const drawing = byId("drawing");
  drawing.style.setProperty("--u", `${unit}px`);
  if (shownParts === layout.parts && drawing.dataset.arrangement === arrangement) return;
  shownParts = layout.parts;
  drawing.dataset.arrangement = arrangement;
  for (const [id, markup] of Object.entries(layout.parts)) byId(id).innerHTML = markup;
  byId("key").innerHTML = layout.legends[arrangement];
  for (const card of document.querySelectorAll("#olah .value")) card.tabIndex = 0;
  fillSlots(drawing);
  clearHover();
}

addEventListener("message", ({ source, data: message }) => {
  if (source !== parent || message !== "observeHeight") return;
  document.documentElement.classList.add("autosized");
  showLayout();
  const postHeight = () => parent.postMessage({ explorerHeight: document.body.offsetHeight + 1 }, "*");
  postHeight(); // a frame outside the viewport gets no observer callbacks
  new ResizeObserver(postHeight).observe(document.body);
});
