const [model, photo, warning, answer, canvas] = ["model", "photo", "warning", "answer", "canvas"].map((id) =>
  document.getElementById(id),
);
let session;

async function readPixels(file) {
  const bitmap = await createImageBitmap(file); // upright and in sRGB
  canvas.width = bitmap.width;
  canvas.height = bitmap.height;
  const context = canvas.getContext("2d");
  context.fillStyle = "white"; // under any transparent part
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0);
  const rgba = context.getImageData(0, 0, canvas.width, canvas.height).data;
  const rgb = Uint8Array.from(rgba.filter((_, index) => index % 4 < 3));
  return new ort.Tensor("uint8", rgb, [canvas.height, canvas.width, 3]);
}

function show(result) {
  const about = JSON.parse(new TextDecoder().decode(result.about.data));
  const warnings = [about.unusable_warnings[Number(result.unusable.data[0])], about.model_warning];
  if (result.unfamiliar.data[0]) warnings.push(about.unfamiliar_warning);
  warning.textContent = warnings.join(" ").trim();
  about.names.forEach((name, index) => {
    const kept = result.not_ruled_out.data[index] ? "not ruled out" : "";
    const remark = index === Number(result.label.data[0]) ? "predicted" : kept;
    const row = answer.insertRow();
    for (const cell of [name, `${(100 * result.probabilities.data[index]).toFixed(1)}%`, remark]) {
      row.insertCell().textContent = cell;
    }
  });
}

async function update() {
  answer.replaceChildren();
  if (!model.files.length || !photo.files.length) return;
  warning.textContent = "Working...";
  try {
    session ??= await ort.InferenceSession.create(await model.files[0].arrayBuffer());
    show(await session.run({ image: await readPixels(photo.files[0]) }));
  } catch (error) {
    warning.textContent = `That did not work: ${error.message}`;
  }
}

model.onchange = () => {
  session = undefined;
  update();
};
photo.onchange = update;
