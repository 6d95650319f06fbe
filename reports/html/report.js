const natural = new Intl.Collator("en", { numeric: true });

function sortBy(header) {
  const ascending = header.ariaSort !== "ascending";
  for (const other of header.parentElement.children) other.ariaSort = null;
  header.ariaSort = ascending ? "ascending" : "descending";

  const key = (row) => row.cells[header.cellIndex].dataset.sort;
  const compare = header.cellIndex === 0 ? natural.compare : (a, b) => a - b;
  const body = header.closest("table").tBodies[0];
  const rows = [...body.rows].sort((a, b) => (ascending ? 1 : -1) * compare(key(a), key(b)));
  body.append(...rows);
}

for (const header of document.querySelectorAll(".sortable th")) {
  header.addEventListener("click", () => sortBy(header));
}

function openLinkedProblem() {
  document.getElementById(location.hash.slice(1))?.setAttribute("open", "");
}
addEventListener("hashchange", openLinkedProblem);
if (location.hash) openLinkedProblem();
