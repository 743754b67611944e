"use strict";
// The page is fully rendered. This script only filters, sorts and zooms it.
const MIN_FOCUS_SCALE = 0.9; // pixels per layout point
const findElement = (selector) => document.querySelector(selector);
const findElements = (selector) => [...document.querySelectorAll(selector)];
const [slider, nodeSelect, detail] = ["#threshold", "#focus", "#detail"].map(findElement);
const helpContent = [...detail.childNodes];
const links = findElements(".link");
let selectedLink = null;
let zoom = 1;

function updateVisibility() {
  const threshold = slider ? slider.valueAsNumber : 0;
  const adjacent = new Set([nodeSelect.value]);
  let visibleCount = 0;
  for (const link of links) {
    const endpoints = link.dataset.endpoints.split(" ");
    const isWeak = Number(link.dataset.p) <= threshold;
    const isFiltered = nodeSelect.value !== "" && !endpoints.includes(nodeSelect.value);
    link.classList.toggle("weak", isWeak);
    link.classList.toggle("filtered", isFiltered);
    link.classList.toggle("selected", link.dataset.link === selectedLink);
    if (!isWeak && !isFiltered && link.matches("tr")) {
      visibleCount += 1;
      endpoints.forEach((endpoint) => adjacent.add(endpoint));
    }
  }
  for (const node of findElements(".node")) {
    node.classList.toggle("filtered", nodeSelect.value !== "" && !adjacent.has(node.dataset.node));
    node.classList.toggle("selected", node.dataset.node === nodeSelect.value);
  }
  findElement("#count").textContent = `${visibleCount} link${visibleCount === 1 ? "" : "s"}`;
}

function selectLink(link) {
  selectedLink = link?.dataset.link ?? null;
  const template = link && findElement(`#detail-${selectedLink}`);
  detail.replaceChildren(...(template ? [template.content.cloneNode(true)] : helpContent));
  updateVisibility();
  if (link) detail.scrollIntoView({ block: "nearest" });
}

function sortTable(heading) {
  const numeric = heading.matches(".number");
  const previousOrder = heading.ariaSort;
  const descending = previousOrder ? previousOrder === "ascending" : numeric;
  findElements("#edges th").forEach((header) => (header.ariaSort = null));
  heading.ariaSort = descending ? "descending" : "ascending";
  const collate = new Intl.Collator("en", { numeric: true }).compare;
  const rows = findElements("#edges tbody tr").map((row) => {
    const cell = row.cells[heading.cellIndex];
    // An effect sorts by its measure, and then by its estimate.
    const estimate = cell.querySelector("b");
    const name = estimate ? estimate.previousSibling.textContent : numeric ? "" : cell.textContent;
    const value = estimate || numeric ? parseFloat((estimate ?? cell).textContent) : 0;
    return { row, name, value, empty: !cell.textContent.trim() };
  });
  const sign = descending ? -1 : 1;
  rows.sort((a, b) => a.empty - b.empty || sign * (collate(a.name, b.name) || a.value - b.value));
  findElement("#edges tbody").append(...rows.map(({ row }) => row));
}

function applyZoom(factor) {
  const viewport = findElement("#viewport");
  const centreX = (viewport.scrollLeft + viewport.clientWidth / 2) / viewport.scrollWidth;
  const centreY = (viewport.scrollTop + viewport.clientHeight / 2) / viewport.scrollHeight;
  zoom = Math.min(Math.max(zoom * factor, 1), 40);
  findElement("#graph").style.setProperty("--zoom", zoom);
  viewport.scrollLeft = centreX * viewport.scrollWidth - viewport.clientWidth / 2;
  viewport.scrollTop = centreY * viewport.scrollHeight - viewport.clientHeight / 2;
}

slider?.addEventListener("input", () => {
  findElement("#threshold-value").value = slider.valueAsNumber.toFixed(2);
  updateVisibility();
});
nodeSelect.addEventListener("change", () => {
  selectLink(null);
  const node = findElement(".node.selected");
  if (!node) return;
  applyZoom(Math.max(MIN_FOCUS_SCALE / findElement("#graph").getScreenCTM().a, 1));
  // Centre the node in the viewport, and scroll the page only if it is still hidden.
  node.scrollIntoView({ block: "center", inline: "center", container: "nearest" });
  node.scrollIntoView({ block: "nearest" });
});
findElement("#graph")?.addEventListener("click", ({ target }) => {
  const link = target.closest(".link");
  const node = target.closest(".node")?.dataset.node ?? "";
  if (!link) nodeSelect.value = node === nodeSelect.value ? "" : node;
  selectLink(link);
});
for (const row of findElements("tr.link")) {
  row.addEventListener("click", () => selectLink(row));
  row.addEventListener("keydown", ({ key }) => key === "Enter" && selectLink(row));
}
for (const heading of findElements("#edges th")) {
  heading.addEventListener("click", () => sortTable(heading));
}
findElement("#zoom-in")?.addEventListener("click", () => applyZoom(1.5));
findElement("#zoom-out")?.addEventListener("click", () => applyZoom(1 / 1.5));
updateVisibility();
