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
  $("#rerun").parentNode.hidden = !texts[cell.rerun];
  $("#no-rerun").hidden = Boolean(texts[cell.rerun]);
  $(".copy", detail).textContent = "Copy";
  const facts = cell.facts.flatMap(([title, text]) => [element("dt", texts[title]), element("dd", texts[text])]);
  $("#detail dl").replaceChildren(...facts);
  const evidence = cell.evidence.flatMap(([title, text]) => [element("h3", texts[title]), blockOf(texts[text])]);
  $("#evidence").replaceChildren(...evidence);
  $("#libraries").hidden = cell.libraries === null;
  $("#libraries pre").textContent = texts[cell.libraries] ?? "";
  detail.hidden = false;
  detail.scrollTop = 0;
  select(chosen ?? all("[data-cell]", view).find((mark) => numbersOf(mark).includes(number)));
  showSiblings(number);
  // What the pointer is on must stay where it is.
  if (current && !chosen) {
    current.closest("details")?.setAttribute("open", "");
    current.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
  makeRoom();
}

function blockOf(text) {
  const block = Object.assign(element("div"), { className: "block" });
  block.append(Object.assign(element("button", "Copy"), { className: "copy" }));
  block.append(Object.assign(element("pre", text), { tabIndex: 0 }));
  return block;
}

// A mark that stands for several cells leads to all of them.
function showSiblings(shown) {
  const numbers = current ? numbersOf(current) : [];
  const buttons = numbers.filter(() => numbers.length > 1).map((number) => {
    const cell = cells[number];
    const button = element("button", `${cell.outcome}: ${texts[cell.id].replace(/^[^/]*\//, "")}`);
    button.dataset.sibling = number;
    return Object.assign(button, { className: lookOf(cell), ariaCurrent: number === shown ? "true" : null });
  });
  $("#siblings").replaceChildren(...buttons);
  $("#siblings").hidden = !buttons.length;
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
  const [mark, panel] = [current, detail].map((box) => box.getBoundingClientRect());
  if (mark.right > panel.left && mark.left < panel.right) detail.classList.toggle("left");
}

async function copyBlock(button) {
  const text = button.nextElementSibling;
  getSelection().selectAllChildren(text);
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected: press Ctrl+C";
  }
}

coversThePage.addEventListener("change", makeRoom);
