// Draws the page. Users' text is only ever set as text.

export const part = id => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function showText(id, text) {
  part(id).textContent = text ?? "";
  part(id).hidden = !text;
}

// No chance is shown as a certainty.
function percent(share) {
  if (share < 0.001) return "under 0.1%";
  return share > 0.999 ? "over 99.9%" : `${(100 * share).toFixed(1)}%`;
}

// Why an entry shows no diagnosis, if it does not.
function refusal({answer, error}) {
  if (error) return "No answer";
  if (answer?.unusable) return `Unusable: ${answer.unusable}`;
  return answer?.unfamiliar ? "Unlike the training images" : "";
}

export function summary(entry) {
  const {answer} = entry;
  if (refusal(entry)) return element("span", {className: "flagged"}, refusal(entry));
  if (!answer) return element("span", {className: "quiet"}, "Waiting…");
  const chance = answer.malignancy === null ? "" : `Malignant: ${percent(answer.malignancy)} · `;
  return element("span", {}, chance + answer.names[answer.predicted]);
}

function classRow(answer, code) {
  const isPossible = answer.not_ruled_out.includes(code);
  const label = element("td", {}, answer.names[code]);
  if (code === answer.predicted) label.append(element("mark", {}, "answer"));
  else if (isPossible) label.append(element("mark", {}, "keep in mind"));
  if (answer.malignant.includes(code)) label.append(element("mark", {className: "malignant"}, "malignant"));
  const value = answer.probabilities[code];
  const className = code === answer.predicted ? "answer" : isPossible ? "" : "ruled-out";
  const bar = element("td", {}, element("progress", {value}));
  return element("tr", {className}, label, bar, element("td", {}, percent(value)));
}

function advice({answer, error}) {
  if (error) return `No prediction: ${error}.`;
  if (!answer?.unfamiliar || answer.unusable) return answer?.warning;
  return `${answer.warning} Check that it is a dermoscopic photo of one lesion. If many of your photos get this, `
    + "the model needs `dermai evaluate` and `dermai adapt` for your clinic.";
}

export function showEntry(entry, facts) {
  const answer = entry?.answer;
  showText("name", entry?.name);
  showText("refusal", entry && refusal(entry));
  showText("warning", entry && advice(entry));
  const isStale = answer && facts && answer.version !== facts.version;
  showText("stale", isStale && `This answer is from ${answer.model} (${answer.version}). Another model is serving now.`);
  part("result").hidden = !answer || Boolean(refusal(entry));
  if (part("result").hidden) return;
  showText("malignancy", answer.malignancy !== null && `Chance of malignancy: ${percent(answer.malignancy)}`);
  showText("predicted", answer.names[answer.predicted]);
  showText("set", answer.not_ruled_out.map(code => answer.names[code]).join("; "));
  const codes = Object.keys(answer.probabilities).sort((a, b) => answer.probabilities[b] - answer.probabilities[a]);
  part("probabilities").replaceChildren(...codes.map(code => classRow(answer, code)));
}

export function showPictures(reply) {
  part("pictures").hidden = !reply;
  if (!reply) return;
  for (const [id, source] of Object.entries({...reply.previews, heatmap: reply.heatmap})) part(id).src = source;
}

export function showFacts(facts) {
  const whole = share => `${Math.round(100 * share)}%`;
  const sources = Object.entries(facts.training_images).map(([name, count]) => `${name} (${count.toLocaleString("en")} images)`);
  const lines = [`It was ${facts.parent ? `adapted from ${facts.parent}` : "trained"} on ${sources.join(", ")}.`];
  if (facts.generated) lines.push("Those are generated pictures, which say nothing about real skin.");
  for (const [code, sensitivity] of Object.entries(facts.sensitivity)) {
    const alarms = code in facts.specificity ? `, and wrongly named it for ${whole(1 - facts.specificity[code])} of the rest` : "";
    lines.push(`${facts.names[code]}: on validation it found ${whole(sensitivity)} of the cases${alarms}.`);
  }
  lines.push(...facts.evaluations.map(item => `On ${item.source}: ${item.verdict}. ${item.reason}`));
  if (!facts.evaluations.length) lines.push("It has not been evaluated on images from elsewhere, where it may do much worse.");
  part("evaluations").replaceChildren(...lines.map(line => element("p", {}, line)));
  showText("version", `${facts.model} (${facts.version})`);
}
