// The list of photos, and the requests that answer them.

import {chosenFiles, droppedFiles, isWanted, saveCsv} from "./files.js";
import {element, part, showEntry, showFacts, showPictures, summary} from "./view.js";

const TIMEOUT_SECONDS = 60;
const POLL_SECONDS = 3;
const AT_ONCE = 2;
const STORED = "dermai-results";

// An entry is a photo, or a lesion of several: {name, lesion, files, answer, error}. A reload keeps all but its files.
let entries = JSON.parse(sessionStorage.getItem(STORED) ?? "[]");
let shown = null;
let facts = null;
let skipped = 0;
let running = 0;
const waiting = [];
const rows = new Map();

async function request(path, options) {
  const abort = new AbortController();
  const timer = setTimeout(() => abort.abort(), 1000 * TIMEOUT_SECONDS);
  let response, reply;
  try {
    response = await fetch(path, {...options, signal: abort.signal});
    reply = await response.json();
  } catch {
    throw new Error(abort.signal.aborted ? `the server was silent for ${TIMEOUT_SECONDS} seconds` : "the server did not answer");
  } finally {
    clearTimeout(timer);
  }
  if (!response.ok) throw new Error(typeof reply.detail === "string" ? reply.detail : `status ${response.status}`);
  return reply;
}

function predict(files, query) {
  const body = new FormData();
  for (const file of files) body.append("file", file);
  return request(`predict?${query}`, {method: "POST", body});
}

async function answerWaiting() {
  running++;
  for (let entry = waiting.shift(); entry; entry = waiting.shift()) {
    try {
      entry.answer = await predict(entry.files, `joint=${entry.files.length > 1}`);
    } catch (error) {
      entry.error = error.message;
    }
    redraw(entry);
  }
  running--;
}

function send(added) {
  waiting.push(...added);
  while (running < AT_ONCE && waiting.length) answerWaiting();
}

// Pictures are fetched only for the entry in view, so that a long list stays small.
async function select(entry) {
  rows.get(shown)?.querySelector("button").removeAttribute("aria-current");
  rows.get(entry)?.querySelector("button").setAttribute("aria-current", "true");
  shown = entry;
  showEntry(entry, facts);
  showPictures(null);
  if (entry?.files?.length !== 1) return;
  const reply = await predict(entry.files, "explain=true&previews=true").catch(() => null);
  const isSameModel = !entry.answer || entry.answer.version === reply?.version;
  if (shown === entry && isSameModel) showPictures(reply);
}

function addRow(entry) {
  const tick = element("input", {type: "checkbox", ariaLabel: `Tick ${entry.name}`, onchange: showTotals});
  tick.disabled = entry.files?.length !== 1 || Boolean(entry.lesion);
  const button = element("button", {title: entry.name, onclick: () => select(entry)});
  button.append(element("b", {}, entry.name), summary(entry));
  rows.set(entry, element("li", {}, tick, button));
  part("list").append(rows.get(entry));
}

function redraw(entry) {
  rows.get(entry)?.querySelector("span").replaceWith(summary(entry));
  if (entry === shown) showEntry(entry, facts);
  showTotals();
}

const ticked = () => entries.filter(entry => rows.get(entry).querySelector("input").checked);
const failed = () => entries.filter(entry => entry.error && entry.files);

function showTotals() {
  const answered = entries.filter(entry => entry.answer).length;
  const sentences = entries.length ? [`${answered} of ${entries.length} answered.`] : [];
  if (skipped) sentences.push(`Files in the folder that are no photos were skipped: ${skipped}.`);
  part("status").textContent = sentences.join(" ");
  part("batch").hidden = !entries.length;
  part("group").disabled = ticked().length < 2;
  part("retry").hidden = !failed().length;
}

function add(added) {
  entries.push(...added);
  added.forEach(addRow);
  send(added);
  showTotals();
  if (added.length) select(added[0]);
}

function addFiles(found) {
  const wanted = found.filter(isWanted).sort((a, b) => a.name.localeCompare(b.name, "en", {numeric: true}));
  skipped = found.length - wanted.length;
  add(wanted.map(({file, name}) => ({name, files: [file]})));
}

function groupTicked() {
  const photos = ticked();
  const lesion = `Lesion ${new Set(entries.map(entry => entry.lesion).filter(Boolean)).size + 1}`;
  for (const photo of photos) {
    photo.lesion = lesion;
    Object.assign(rows.get(photo).querySelector("input"), {checked: false, disabled: true});
  }
  const name = `${lesion}: ${photos.map(photo => photo.name).join(", ")}`;
  add([{name, lesion, files: photos.flatMap(photo => photo.files)}]);
}

function retry() {
  const again = failed();
  for (const entry of again) {
    entry.error = null;
    redraw(entry);
  }
  send(again);
  select(shown);
}

function clear() {
  entries = [];
  skipped = waiting.length = 0;
  rows.clear();
  part("list").replaceChildren();
  select(null);
  showTotals();
}

async function followModel() {
  try {
    const latest = await request("model");
    if (JSON.stringify(latest) !== JSON.stringify(facts)) {
      facts = latest;
      showFacts(facts);
      showEntry(shown, facts);
    }
  } catch (error) {
    facts = null;
    part("version").textContent = `unknown, since ${error.message}`;
  }
  setTimeout(followModel, 1000 * POLL_SECONDS);
}

for (const input of [part("file"), part("folder")]) {
  input.onchange = () => {
    addFiles(chosenFiles(input));
    input.value = "";
  };
}
document.ondragover = event => event.preventDefault();
document.ondrop = async event => {
  event.preventDefault();
  addFiles(await droppedFiles(event.dataTransfer));
};
part("heat").onchange = () => {
  part("heatmap").hidden = !part("heat").checked;
  part("photo").hidden = part("heat").checked;
};
part("group").onclick = groupTicked;
part("retry").onclick = retry;
part("clear").onclick = clear;
part("save").onclick = () => saveCsv(entries);
window.onpagehide = () => {
  const finished = entries.map(({name, lesion, answer, error}) => (
    {name, lesion, answer, error: answer ? null : error || "the page was left before it was answered"}
  ));
  sessionStorage.removeItem(STORED);  // if the list is too long to store, an older one must not come back
  sessionStorage.setItem(STORED, JSON.stringify(finished));
};

entries.forEach(addRow);
select(entries[0] ?? null);
showTotals();
followModel();
