// All that is chosen is in the address, so a link restores it and Back undoes it.

const numbersById = new Map(cells.map((cell, number) => [texts[cell.id], number]));
let state = {};

function addressOf(chosen) {
  const parts = Object.keys(BLANK).filter((name) => chosen[name] !== BLANK[name]);
  return `#${parts.map((name) => `${name}=${encodeURIComponent(chosen[name])}`).join("&")}`;
}

// Chat programs and people undo some of the encoding, and an id may hold a `%` of its own.
const decoded = (text) => text.replace(/(%[0-9a-f]{2})+/gi, (run) => new URLSearchParams(`x=${run}`).get("x"));

function fromAddress() {
  const hash = location.hash.slice(1);
  // A bare id is a link too. An id may hold `&`, so it comes last.
  const [, settings = "", id = ""] = hash.match(/^((?:(?:view|verdict|outcome|column|text)=[^&]*&?)*)(?:cell=)?(.*)$/);
  const chosen = { ...BLANK, cell: numbersById.has(id) ? id : decoded(id) };
  for (const [, name, value] of settings.matchAll(/(\w+)=([^&]*)/g)) chosen[name] = decoded(value);
  if (!tabs.some((tab) => nameOf(tab) === chosen.view)) chosen.view = BLANK.view;
  return chosen;
}

function show(next, mark) {
  const before = state;
  state = next;
  const changed = (name) => next[name] !== before[name];
  for (const name of ["outcome", "column", "text"]) {
    if (filters.elements[name].value !== next[name]) filters.elements[name].value = next[name];
  }
  if (changed("view")) showView(next.view);
  if (["view", ...FILTERS].some(changed)) filter(next);
  const isLost = Boolean(next.cell) && !numbersById.has(next.cell);
  $("#lost").hidden = !isLost;
  $("#lost").textContent = isLost ? `This report has no cell ${next.cell}` : "";
  if (!next.cell || isLost) closeDetail();
  else if (changed("cell") || changed("view") || mark) showDetail(numbersById.get(next.cell), mark);
}

function go(change, { replace = false, mark } = {}) {
  const next = { ...state, ...change };
  if (addressOf(next) !== addressOf(state)) {
    history[replace ? "replaceState" : "pushState"](null, "", addressOf(next));
  }
  show(next, mark);
}

function openMark(mark, options) {
  go({ cell: texts[cells[mark.dataset.cell].id] }, { ...options, mark });
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  if (button.matches("[data-cell]")) {
    // A second press takes the focus along.
    const again = button === current;
    openMark(button);
    if (again) detail.focus();
  } else if (button.matches("[data-sibling]")) {
    go({ cell: texts[cells[button.dataset.sibling].id] }, { mark: current });
    $("#siblings [aria-current]").focus();
  } else if (button.matches(".copy")) {
    copyBlock(button);
  } else if (button.matches("[data-verdict]")) {
    go({ verdict: state.verdict === button.dataset.verdict ? "" : button.dataset.verdict });
  } else if (button.type === "reset") {
    event.preventDefault();
    go(Object.fromEntries(FILTERS.map((name) => [name, ""])));
    filters.elements.text.focus();
  } else if (tabs.includes(button)) {
    go({ view: nameOf(button) });
  } else if (button.id === "close" && event.detail < 2) {
    go({ cell: "" });
  }
});
filters.addEventListener("input", ({ target }) => {
  // One step back undoes a whole search, and not its last letter.
  go({ [target.name]: target.value }, { replace: target.name === "text" && Boolean(state.text) });
});
filters.addEventListener("submit", (event) => event.preventDefault());
addEventListener("popstate", () => show(fromAddress()));
show(fromAddress());
