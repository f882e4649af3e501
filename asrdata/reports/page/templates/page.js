"use strict";
// The page is whole without this script, which adds copying, sorting and filtering.

function enableCopying(button) {
  const code = button.parentElement.querySelector("code");
  button.hidden = false;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that came over plain HTTP, or that lies in a frame, has no clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

function enableSorting(table) {
  const body = table.tBodies[0];
  const headings = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator(undefined, { numeric: true });

  function sortBy(heading) {
    const isNumber = heading.classList.contains("number");
    const before = heading.getAttribute("aria-sort");
    const descends = before ? before === "ascending" : isNumber;
    const read = (row) => row.cells[heading.cellIndex].textContent.trim();
    const toNumber = (text) => Number(text.replaceAll(",", ""));
    const compare = isNumber ? (a, b) => toNumber(a) - toNumber(b) : collator.compare;
    const rows = [...body.rows];
    const filled = rows.filter(read);
    filled.sort((a, b) => (descends ? -1 : 1) * compare(read(a), read(b)));
    body.append(...filled, ...rows.filter((row) => !read(row)));
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
  }

  for (const heading of headings) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    button.addEventListener("click", () => sortBy(heading));
    heading.append(button);
  }
}

function enableFiltering(table, controls) {
  const [search, kind, audible, shown] = ["search", "kind", "audible", "shown"].map((id) =>
    document.getElementById(id),
  );
  const rows = [...table.tBodies[0].rows];
  const fold = (text) => text.normalize("NFKC").toLowerCase();

  function filter() {
    const wanted = fold(search.value.trim());
    for (const row of rows) {
      const hasKind = !kind.value || row.dataset.kinds.split(" ").includes(kind.value);
      const hasClip = !audible?.checked || row.querySelector("audio");
      row.hidden = !(hasKind && hasClip && fold(row.textContent).includes(wanted));
    }
    const count = rows.filter((row) => !row.hidden).length;
    shown.value = `${count} of ${rows.length} ${rows.length === 1 ? "row" : "rows"}`;
  }

  function showAll() {
    search.value = kind.value = "";
    if (audible) audible.checked = false;
    filter();
  }

  controls.addEventListener("input", filter);
  controls.addEventListener("change", filter);
  // A link cannot lead to a row that is hidden.
  for (const link of document.querySelectorAll('a[href^="#row-"]')) {
    link.addEventListener("click", showAll);
  }
  for (const link of document.querySelectorAll("a[data-kind]")) {
    link.addEventListener("click", () => {
      showAll();
      kind.value = link.dataset.kind;
      filter();
    });
  }
  controls.hidden = false;
  filter();
}

function playOneClipAtATime(event) {
  for (const clip of document.querySelectorAll("audio")) {
    if (clip !== event.target) clip.pause();
  }
}

function unfoldForPrinting() {
  const folded = [...document.querySelectorAll("details:not([open])")];
  folded.forEach((details) => (details.open = true));
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), {
    once: true,
  });
}

document.querySelectorAll(".fix button").forEach(enableCopying);
document.addEventListener("play", playOneClipAtATime, true);
addEventListener("beforeprint", unfoldForPrinting);
const suspects = document.getElementById("rows");
if (suspects) {
  enableSorting(suspects);
  enableFiltering(suspects, document.querySelector(".controls"));
}
