"use strict";
// A program's text reaches the page through textContent alone.

const $ = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });

const { texts, cells } = JSON.parse($("#details").textContent);
const filters = $("#filters");
const detail = $("#detail");
const tabs = all("[role=tab]");
const viewOf = (tab) => document.getElementById(tab.getAttribute("aria-controls"));
let view;
let verdict = "";
let current = null;

// Views and filters

function showView(chosen) {
  for (const tab of tabs) {
    tab.ariaSelected = tab === chosen;
    tab.tabIndex = tab === chosen ? 0 : -1;
    viewOf(tab).hidden = tab !== chosen;
  }
  view = viewOf(chosen);
  filter();
}

function matcher() {
  const { text, outcome, column } = Object.fromEntries(new FormData(filters));
  const found = text.toLowerCase().split(/\s+/).filter(Boolean)
    .map((word) => texts.map((each) => each.toLowerCase().includes(word)));
  const holds = (cell, hits) =>
    hits[cell.id] || [...cell.facts, ...cell.evidence].some(([, value]) => hits[value]);
  const hasOutcome = {
    "": () => true,
    failure: (cell) => cell.tone === "crash" || cell.tone === "fail",
    flaky: (cell) => cell.flaky,
  }[outcome] ?? ((cell) => cell.outcome === outcome);
  return (cell) =>
    (!verdict || cell.verdict === verdict) && (!column || texts[cell.column] === column) &&
    hasOutcome(cell) && found.every((hits) => holds(cell, hits));
}

function filter() {
  const matches = cells.map(matcher());
  const count = matches.filter(Boolean).length;
  for (const mark of all("[data-cell]", view)) {
    mark.classList.toggle("out", !matches[mark.dataset.cell]);
  }
  for (const group of all("[data-group]", view)) group.hidden = !$("[data-cell]:not(.out)", group);
  if (view.id === "grid") hideEmptyColumns();
  for (const total of all("#totals button")) total.ariaPressed = total.dataset.verdict === verdict;
  const narrowed = count < cells.length;
  $("#shown").value = narrowed ? `${count.toLocaleString("en")} of ${cells.length.toLocaleString("en")}` : "";
  $("[type=reset]").hidden = !narrowed;
  $("#none").hidden = !narrowed || Boolean($("[data-cell]:not(.out)", view));
  const scopes = view.id === "signatures" ? all("details", view) : [view];
  for (const scope of scopes) setTabStop($("[data-cell]:not(.out)", scope));
}

function hideEmptyColumns() {
  const rows = all("thead tr, [data-row]:not([hidden])", view).map((row) => [...row.cells]);
  for (let index = 1; index < rows[0].length; index++) {
    const empty = !rows.some((row) => row[index].firstElementChild?.matches(".cell:not(.out)"));
    for (const row of rows) if (row[index].hidden !== empty) row[index].hidden = empty;
  }
}

// The detail panel

function showDetail(mark) {
  const cell = cells[mark.dataset.cell];
  current?.removeAttribute("aria-current");
  current = mark;
  mark.ariaCurrent = true;
  Object.assign($("#detail-outcome"), { textContent: cell.outcome, className: mark.className });
  $("#detail-outcome").classList.remove("out");
  $("#detail-verdict").textContent = cell.verdict;
  $("#detail-id").textContent = texts[cell.id];
  // In pieces, so that no line breaks inside an option.
  $("#rerun").replaceChildren(...texts[cell.rerun].split(/(?<= )/).map((word) => element("span", word)));
  $("#copy").textContent = "Copy";
  const pairs = (list, first, second) =>
    list.flatMap(([title, text]) => [element(first, texts[title]), element(second, texts[text])]);
  $("dl").replaceChildren(...pairs(cell.facts, "dt", "dd"));
  $("#evidence").replaceChildren(...pairs(cell.evidence, "h3", "pre"));
  for (const block of all("#evidence pre")) block.tabIndex = 0;
  detail.hidden = false;
  detail.scrollTop = 0;
  setTabStop(mark);
  mark.scrollIntoView({ block: "nearest", inline: "nearest" });
  history.replaceState(null, "", `#${encodeURIComponent(texts[cell.id])}`);
}

function closeDetail() {
  detail.hidden = true;
  current.removeAttribute("aria-current");
  current.focus();
  history.replaceState(null, "", "#");
}

function showLinkedCell() {
  const number = cells.findIndex((cell) => `#${encodeURIComponent(texts[cell.id])}` === location.hash);
  if (number >= 0) showDetail($(`#grid [data-cell="${number}"]`));
}

async function copyRerun() {
  getSelection().selectAllChildren($("#rerun"));
  try {
    await navigator.clipboard.writeText($("#rerun").textContent);
    $("#copy").textContent = "Copied";
  } catch {
    $("#copy").textContent = "Selected: press Ctrl+C";
  }
}

// The keyboard: a view, or a signature, is one tab stop, and the arrow keys move within it.

function setTabStop(mark) {
  if (!mark) return;
  const scope = mark.closest("details, section");
  for (const stop of all("[data-cell][tabindex='0']", scope)) stop.tabIndex = -1;
  mark.tabIndex = 0;
}

function neighbour(mark, key) {
  const marksIn = (root) => all("[data-cell]:not(.out)", root);
  const row = mark.closest("[data-row]");
  const marks = marksIn(row);
  const at = marks.indexOf(mark);
  const sideways = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: marks.length - 1 };
  if (key in sideways) return marks[sideways[key]];
  const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -15, PageDown: 15 }[key];
  if (!step) return null;
  const clamped = (list, index) => list[Math.max(0, Math.min(list.length - 1, index))];
  if (row.tagName !== "TR") return clamped(marks, at + step);
  const rows = all("[data-row]:not([hidden])", view);
  const distance = (other) => Math.abs(other.parentNode.cellIndex - mark.parentNode.cellIndex);
  return marksIn(clamped(rows, rows.indexOf(row) + step)).sort((a, b) => distance(a) - distance(b))[0];
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape" && !detail.hidden) {
    closeDetail();
  } else if (key === "/" && !target.matches("input")) {
    filters.elements.text.focus();
  } else if (tabs.includes(target) && (key === "ArrowLeft" || key === "ArrowRight")) {
    const tab = tabs.at((tabs.indexOf(target) + (key === "ArrowLeft" ? -1 : 1)) % tabs.length);
    showView(tab);
    tab.focus();
  } else {
    const next = target.matches("[data-cell]") && neighbour(target, key);
    if (!next) return;
    setTabStop(next);
    next.focus({ preventScroll: true });
    next.scrollIntoView({ block: "nearest", inline: "nearest" });
    if (!detail.hidden) showDetail(next);
  }
  event.preventDefault();
}

function onClick(event) {
  const button = event.target.closest("button");
  if (!button) return;
  if (button.matches("[data-cell]")) {
    // A second press, or a panel that covers the page, takes the focus along.
    const again = button === current && !detail.hidden;
    showDetail(button);
    if (again || getComputedStyle(detail).position === "fixed") detail.focus();
  } else if (button.matches("[data-verdict]")) {
    verdict = verdict === button.dataset.verdict ? "" : button.dataset.verdict;
    filter();
  } else if (button.type === "reset") {
    filters.reset();
    verdict = "";
    filter();
    filters.elements.text.focus();
  } else if (tabs.includes(button)) {
    showView(button);
  }
}

document.addEventListener("keydown", onKey);
document.addEventListener("click", onClick);
filters.addEventListener("input", filter);
filters.addEventListener("submit", (event) => event.preventDefault());
$("#close").addEventListener("click", closeDetail);
$("#copy").addEventListener("click", copyRerun);
addEventListener("hashchange", showLinkedCell);
new ResizeObserver(([{ target }]) => $("#grid").style.setProperty("--head", `${target.offsetHeight}px`))
  .observe($("#grid thead"));
showView(tabs[0]);
showLinkedCell();
