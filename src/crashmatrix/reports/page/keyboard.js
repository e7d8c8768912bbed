// The keyboard: a view, or a signature, is one tab stop, and the arrow keys move within it.

function setTabStop(mark) {
  if (!mark) return;
  const scope = mark.closest("details, section");
  for (const stop of all("[data-cell][tabindex='0']", scope)) stop.tabIndex = -1;
  mark.tabIndex = 0;
}

function neighbour(mark, key) {
  const row = mark.closest("[data-row]");
  const marks = all(SHOWN, row);
  const at = marks.indexOf(mark);
  const sideways = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: marks.length - 1 };
  if (key in sideways) return marks[sideways[key]];
  const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -15, PageDown: 15 }[key];
  if (!step) return null;
  const clamped = (list, index) => list[Math.max(0, Math.min(list.length - 1, index))];
  if (view.id === "signatures") return clamped(marks, at + step);
  const rows = all("[data-row]", view).filter((other) => $(SHOWN, other));
  const place = (button) => button.parentNode.cellIndex ?? [...button.parentNode.children].indexOf(button);
  const distance = (other) => Math.abs(place(other) - place(mark));
  return all(SHOWN, clamped(rows, rows.indexOf(row) + step)).sort((a, b) => distance(a) - distance(b))[0];
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape" && !detail.hidden) {
    go({ cell: "" });
  } else if (key === "/" && !target.matches("input")) {
    filters.elements.text.focus();
  } else if (tabs.includes(target) && (key === "ArrowLeft" || key === "ArrowRight")) {
    const tab = tabs.at((tabs.indexOf(target) + (key === "ArrowLeft" ? -1 : 1)) % tabs.length);
    go({ view: nameOf(tab) });
    tab.focus();
  } else {
    const next = target.matches("[data-cell]") && neighbour(target, key);
    if (!next) return;
    setTabStop(next);
    next.focus({ preventScroll: true });
    next.scrollIntoView({ block: "nearest", inline: "nearest" });
    if (!detail.hidden) openMark(next, { replace: true });
  }
  event.preventDefault();
});
