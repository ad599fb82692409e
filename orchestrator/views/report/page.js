const asNumber = (text) => Number(text.replace(/^</, "").replaceAll(",", "").split(" ")[0]);

for (const heading of document.querySelectorAll("table.sortable th")) {
  heading.querySelector("button").addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const cell = (row) => row.cells[heading.cellIndex].textContent;
    const rows = [...body.rows].sort((first, second) => {
      const [a, b] = [cell(first), cell(second)];
      if (a === "-" || b === "-") return (a === "-") - (b === "-"); // missing values stay last
      const gap = asNumber(a) - asNumber(b);
      return sign * (Number.isNaN(gap) ? a.localeCompare(b) : gap);
    });
    body.append(...rows);
  });
}

// Tab reaches a text to copy and selects it, so that Ctrl-C is all that is left to do.
for (const text of document.querySelectorAll("pre")) {
  text.tabIndex = 0;
  text.addEventListener("focus", () => getSelection().selectAllChildren(text));
}
