// Shows the heatmap of the selected signal, with the numbers of its rows.

const UNIT_LABEL_PITCH = 15; // the least distance between two rows' numbers, in pixels
const formatPercent = (fraction) => `${100 * fraction}%`;

function createSpan(text, properties = {}) {
  return Object.assign(document.createElement("span"), { textContent: text }, properties);
}

function showMap() {
  const { images, bar } = getSignalData(state.signal).map;
  // A browser skips the rows and columns of an image that get no pixel.
  const { sources, rows, notes } = images.find(({ columns }) => columns <= byId("heatmap").clientWidth) ?? images.at(-1);
  const unitCount = state.view.order.length;
  const height = clamp(unitCount * Math.min(18, Math.floor(150 / unitCount) || 1), 28, 256);
  byId("heatmap").style.height = `${Math.max(height, rows)}px`;
  byId("signal").value = state.signal;
  byId("heatmap").querySelector("img").src = sources[0];
  byId("heatmap").querySelector("source").srcset = sources.at(-1);
  byId("bar").innerHTML = bar;
  byId("notes").textContent = notes;
}

// Numbers the selected unit's row, and as many others as fit at a round stride.
function showUnitLabels() {
  const { byUnit, map: { rowCount } } = getSignalData(state.signal);
  const rowHeight = Number.parseFloat(byId("heatmap").style.height) / rowCount;
  const minStride = Math.max(1, UNIT_LABEL_PITCH / rowHeight);
  const magnitude = 10 ** Math.floor(Math.log10(minStride));
  const stride = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= minStride);
  const selectedRow = byUnit ? state.view.order.indexOf(state.unit) : -1;
  const isClear = (row) => selectedRow < 0 || Math.abs(row - selectedRow) * rowHeight >= UNIT_LABEL_PITCH - 3;
  const rows = Array.from({ length: Math.ceil(rowCount / stride) }, (_, index) => index * stride).filter(isClear);
  const createLabel = (row) => createSpan(byUnit ? (state.view.order[row] ?? row) : row, {
    className: row === selectedRow ? "selected" : "",
    style: `top: ${formatPercent((row + 0.5) / rowCount)}`,
  });
  byId("units").replaceChildren(...(selectedRow < 0 ? rows : [...rows, selectedRow]).map(createLabel));
}
