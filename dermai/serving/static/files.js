// Files in and out: the photos of a drop or a folder, and the results as CSV.

const PHOTO = /\.(jpe?g|jpe|jfif|png|tiff?|bmp|webp|hei[cf])$/i;

// Each of these gives {file, name, inFolder}.
export function chosenFiles(input) {
  return [...input.files].map(file => ({
    file,
    name: file.webkitRelativePath || file.name,
    inFolder: Boolean(file.webkitRelativePath),
  }));
}

export async function droppedFiles(transfer) {
  // The browser empties the list at the first `await`, so it is read in full before that.
  const items = [...transfer.items].filter(item => item.kind === "file");
  const dropped = items.map(item => ({entry: item.webkitGetAsEntry(), file: item.getAsFile()}));
  const found = [];
  for (const {entry, file} of dropped) {
    if (entry?.isDirectory) found.push(...await filesIn(entry));
    else found.push({file, name: file.name, inFolder: false});
  }
  return found;
}

async function filesIn(folder) {
  const reader = folder.createReader();
  const nextEntries = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  const found = [];
  for (let entries = await nextEntries(); entries.length; entries = await nextEntries()) {
    for (const entry of entries) {
      if (entry.isDirectory) {
        found.push(...await filesIn(entry));
      } else {
        const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
        found.push({file, name: entry.fullPath.slice(1), inFolder: true});
      }
    }
  }
  return found;
}

// A file that was picked by itself is always sent, so that the server can say what is wrong with it.
export function isWanted({file, inFolder}) {
  return !inFolder || (PHOTO.test(file.name) && !file.name.startsWith("."));
}

function csvCell(value) {
  const isFormula = typeof value === "string" && /^'*[=+\-@\t\r]/.test(value);
  const text = isFormula ? `'${value}` : String(value ?? "");
  return /[",\n\r]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function saveCsv(entries) {
  const classes = [...new Set(entries.flatMap(entry => Object.keys(entry.answer?.probabilities ?? {})))];
  const flags = ["unfamiliar", "warning", "unusable", "model", "version"];
  const header = ["image", "lesion", "predicted", "chance_of_malignancy", ...classes, "not_ruled_out", ...flags, "error"];
  const rows = entries.map(({name, lesion, answer, error}) => [
    name,
    lesion,
    answer?.predicted,
    answer?.malignancy,
    ...classes.map(code => answer?.probabilities[code]),
    answer?.not_ruled_out.join("|"),
    ...flags.map(key => answer?.[key]),
    answer ? "" : error || "not answered yet",
  ]);
  const text = [header, ...rows].map(row => row.map(csvCell).join(",") + "\r\n").join("");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", text], {type: "text/csv"}));  // the mark tells Excel it is UTF-8
  link.download = "dermai-results.csv";
  link.click();
  URL.revokeObjectURL(link.href);
}
