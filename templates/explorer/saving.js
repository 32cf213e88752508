// Saves the current view as a figure of its own.

// Draws the highlight of `signal` with attributes, as page.css does with rules, and removes the other hit areas.
function applyHighlight(svg, signal) {
  for (const area of svg.querySelectorAll(".halo, .term, .name")) {
    if (area.closest("[data-signal]").dataset.signal !== signal) area.remove();
    else area.setAttribute("opacity", area.matches(".whole, .name") ? 0.09 : 0.24);
  }
  for (const part of signal === null ? [] : svg.querySelectorAll(".wire, .node, .value")) {
    if (part.dataset.signal !== signal) part.setAttribute("opacity", 0.5);
    else if (part.matches(".value")) part.firstElementChild.setAttribute("stroke-width", 0.09);
  }
}

function renderCurrentFigure() {
  const svg = new DOMParser().parseFromString(state.view.figure, "image/svg+xml").documentElement;
  fillSlots(svg);
  applyHighlight(svg, state.pin);
  // The page's rules for the dark scheme also cover the colours that the slots were filled with.
  svg.querySelector("style")?.replaceChildren(document.querySelector("style + style").textContent);
  for (const empty of svg.querySelectorAll('path[d=""]')) empty.remove();
  for (const empty of svg.querySelectorAll("g:empty")) empty.remove();
  // The figure takes the glyphs that it uses, under names that another page's figure does not have.
  const defs = svg.querySelector("defs");
  const names = new Set();
  for (const use of svg.querySelectorAll("use")) {
    const name = use.getAttribute("xlink:href").slice(1);
    use.setAttribute("xlink:href", `#${data.idPrefix}${name}`);
    if (!names.has(name)) defs.appendChild(byId(name).cloneNode()).id = data.idPrefix + name;
    names.add(name);
  }
  svg.querySelector("desc").append(" " + svg.querySelector(".label[data-line]").getAttribute("aria-label"));
  return new XMLSerializer().serializeToString(svg);
}

byId("save").addEventListener("click", () => {
  const { view, step, unit } = state;
  const choice = data.views.length > 1 ? `-layer${view.layer}-${view.direction}` : "";
  const link = document.createElement("a");
  link.download = `${data.name}${choice}-step${step}-unit${unit}.svg`;
  link.href = URL.createObjectURL(new Blob([renderCurrentFigure()], { type: "image/svg+xml" }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
});
