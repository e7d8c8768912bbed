"use strict";
// The views and the filters. A program's text reaches the page through textContent alone.

const $ = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
const counted = (count) => `${count.toLocaleString("en")} ${count === 1 ? "cell" : "cells"}`;

const { texts, cells } = JSON.parse($("#details").textContent);
const lowered = texts.map((text) => text.toLowerCase());
const filters = $("#filters");
const tabs = all("[role=tab]");
const nameOf = (tab) => tab.getAttribute("aria-controls");
const SHOWN = "[data-cell]:not(.out)";
const FILTERS = ["verdict", "outcome", "column", "text"];
const BLANK = { view: "summary", verdict: "", outcome: "", column: "", text: "", cell: "" };
let view;

const lookOf = (cell) => `cell ${cell.tone}${cell.unexpected ? " unexpected" : ""}${cell.flaky ? " flaky" : ""}`;
// A mark in a picture may stand for several cells, the most urgent first.
const numbersOf = (mark) => (mark.dataset.cells ?? mark.dataset.cell).split(" ").map(Number);

function showView(name) {
  for (const tab of tabs) {
    const chosen = nameOf(tab) === name;
    tab.ariaSelected = chosen;
    tab.tabIndex = chosen ? 0 : -1;
    document.getElementById(nameOf(tab)).hidden = !chosen;
  }
  view = document.getElementById(name);
}

// A number is matched whole, so that 3.12.1 does not find 3.12.10.
function finder(word) {
  const escaped = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const pattern = new RegExp(`${/^\d/.test(word) ? "(?<![\\d.])" : ""}${escaped}${/\d$/.test(word) ? "(?!\\d)" : ""}`);
  return lowered.map((text) => pattern.test(text));
}

function matcher({ text, outcome, column, verdict }) {
  const found = text.toLowerCase().split(/\s+/).filter(Boolean).map(finder);
  const holds = (cell, hits) => hits[cell.id] || hits[cell.tags] ||
    [...cell.facts, ...cell.evidence].some(([title, value]) => hits[value] && texts[title] !== "Expected");
  const hasOutcome = (cell) => {
    if (outcome === "failure") return cell.tone === "crash" || cell.tone === "fail";
    return outcome === "flaky" ? cell.flaky : !outcome || cell.outcome === outcome;
  };
  return (cell) =>
    (!verdict || cell.verdict === verdict) && (!column || texts[cell.column] === column) &&
    hasOutcome(cell) && found.every((hits) => holds(cell, hits));
}

function filter(state) {
  const matches = cells.map(matcher(state));
  const count = matches.filter(Boolean).length;
  // A filter only dims a mark, and chooses which of its cells opens first.
  for (const mark of all("[data-cell]", view)) {
    const numbers = numbersOf(mark);
    const first = numbers.find((number) => matches[number]) ?? numbers[0];
    if (numbers.length > 1) mark.dataset.cell = first;
    mark.classList.toggle("out", !matches[first]);
  }
  for (const group of all("[data-group]", view)) {
    const shown = all(SHOWN, group).length;
    group.hidden = !shown;
    $(":scope > summary .count", group)?.replaceChildren(counted(shown));
  }
  if (view.id === "grid") hideEmptyColumns();
  for (const total of all("#totals button")) total.ariaPressed = total.dataset.verdict === state.verdict;
  const narrowed = count < cells.length;
  $("#shown").value = narrowed ? `${count.toLocaleString("en")} of ${cells.length.toLocaleString("en")}` : "";
  $("[type=reset]").hidden = !narrowed;
  const chosen = FILTERS.filter((name) => state[name]).map((name) => `“${state[name]}”`);
  $("#filtered").textContent = `Filtered by ${chosen.join(" and ")}: ${$("#shown").value} cells.`;
  $("#filtered").hidden = !narrowed;
  // Only the view of signatures leaves cells out.
  $("#none").textContent = count ? `No signature among the ${counted(count)} found.` : "No cell matches.";
  $("#none").hidden = !narrowed || Boolean($(SHOWN, view));
  for (const scope of view.id === "signatures" ? all("details", view) : [view]) setTabStop($(SHOWN, scope));
}

function hideEmptyColumns() {
  const rows = all("thead tr, [data-row]:not([hidden])", view).map((row) => [...row.cells]);
  for (let index = 1; index < rows[0].length; index++) {
    const empty = !rows.some((row) => row[index].firstElementChild?.matches(".cell:not(.out)"));
    for (const row of rows) if (row[index].hidden !== empty) row[index].hidden = empty;
  }
}

new ResizeObserver(([{ target }]) => $("#grid").style.setProperty("--head", `${target.offsetHeight}px`))
  .observe($("#grid thead"));
