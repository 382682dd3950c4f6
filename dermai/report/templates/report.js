for (const button of document.querySelectorAll("th button")) {
  button.onclick = () => {
    const header = button.parentElement, body = header.closest("table").tBodies[0];
    const numeric = header.classList.contains("number"), now = header.getAttribute("aria-sort");
    const sign = (now ? now === "ascending" : numeric) ? -1 : 1;
    const cell = row => row.cells[header.cellIndex];
    const value = row => Number(cell(row).dataset.value) || 0;
    const compare = (a, b) => numeric ? value(a) - value(b) : cell(a).textContent.localeCompare(cell(b).textContent);
    body.append(...[...body.rows].sort((a, b) => sign * compare(a, b)));
    for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  };
}
