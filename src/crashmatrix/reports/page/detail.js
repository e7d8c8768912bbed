// The panel with one cell. It lies over the page, so that opening it moves nothing.

const detail = $("#detail");
const coversThePage = matchMedia("(max-width: 900px)");
let current = null;

function showDetail(number, chosen) {
  const cell = cells[number];
  Object.assign($("#detail-outcome"), { textContent: cell.outcome, className: lookOf(cell) });
  $("#detail-verdict").textContent = cell.verdict;
  $("#detail-id").textContent = texts[cell.id];
  // In pieces, so that no line breaks inside an option.
  $("#rerun").replaceChildren(...texts[cell.rerun].split(/(?<= )/).map((word) => element("span", word)));
  $("#copy").textContent = "Copy";
  const pairs = (list, first, second) =>
    list.flatMap(([title, text]) => [element(first, texts[title]), element(second, texts[text])]);
  $("#detail dl").replaceChildren(...pairs(cell.facts, "dt", "dd"));
  $("#evidence").replaceChildren(...pairs(cell.evidence, "h3", "pre"));
  for (const block of all("#evidence pre")) block.tabIndex = 0;
  $("#libraries").hidden = cell.libraries === null;
  $("#libraries pre").textContent = texts[cell.libraries] ?? "";
  detail.hidden = false;
  detail.scrollTop = 0;
  select(chosen ?? all("[data-cell]", view).find((mark) => numbersOf(mark).includes(number)));
  // What the pointer is on must stay where it is.
  if (current && !chosen) {
    current.closest("details")?.setAttribute("open", "");
    current.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
  makeRoom();
}

function closeDetail() {
  if (detail.hidden) return;
  const hadFocus = detail.contains(document.activeElement);
  const mark = current;
  detail.hidden = true;
  select(null);
  makeRoom();
  if (hadFocus) (mark ?? $("[aria-selected=true]")).focus();
}

function select(mark) {
  current?.removeAttribute("aria-current");
  current = mark ?? null;
  current?.setAttribute("aria-current", "true");
  setTabStop(current);
}

function makeRoom() {
  const covers = !detail.hidden && coversThePage.matches;
  $("#page").inert = covers;
  // Below the filters, so that they stay in reach.
  detail.style.setProperty("--top", `${Math.max(0, $("main").getBoundingClientRect().top)}px`);
  if (covers) detail.focus();
  if (detail.hidden) detail.classList.remove("left");
  if (!current || covers) return;
  const [mark, panel] = [current, detail].map((each) => each.getBoundingClientRect());
  if (mark.right > panel.left && mark.left < panel.right) detail.classList.toggle("left");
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

$("#copy").addEventListener("click", copyRerun);
coversThePage.addEventListener("change", makeRoom);
