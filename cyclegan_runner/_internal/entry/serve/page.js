// Any change of image, direction, checkpoint or option goes through update(). That empties the result first, and drops
// the answer to an earlier request, so what is marked, shown and downloaded always agree.
const byId = (id) => document.getElementById(id);
const [upload, examples, checkpoint, note, download] = ["upload", "examples", "checkpoint", "note", "download"].map(byId);
const invitation = byId("file").textContent;
const CHOICES_SECONDS = 5;

let choices = { directions: [], checkpoints: [], examples: {}, verdicts: {}, takes: {} };
let direction;
let source; // Either {name, files} for the visitor's own, or {name, url} for a test image.
let request = new AbortController();
let objectUrls = [];
let chosenWindows = {};
let hasResult = false;

const arrow = (name) => ({ a2b: "A → B", b2a: "B → A" })[name] ?? name;
const caseOf = (files) => ({ name: files.map((file) => file.name).join(", "), files }); // Several files are channels.

function say(text, isFailure = false) {
  note.textContent = text;
  note.className = isFailure ? "failure" : "";
  if (isFailure) note.scrollIntoView({ block: "nearest" });
}

async function ask(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer. Is `serve` still running?");
  });
  byId("restarted").hidden = response.status !== 401;
  if (!response.ok) throw new Error(response.status === 401 ? "The server no longer knows this login." : await response.text());
  return response;
}

function emptyResult() {
  byId("pictures").hidden = true;
  byId("warnings").textContent = "";
  byId("windows").replaceChildren();
  hasResult = false;
  showVerdict(checkpoint.selectedIndex === 0 && choices.verdicts[direction]);
  download.removeAttribute("href");
  download.removeAttribute("download");
  download.ariaDisabled = "true";
  objectUrls.splice(0).forEach(URL.revokeObjectURL);
}

function showVerdict(verdict) {
  const [className, textContent] = verdict || ["", ""];
  Object.assign(byId("verdict"), { className, textContent, hidden: !verdict });
}

async function windowsOf(answer, about) {
  const titles = ["Input's window", byId("uncertainty").checked ? "Uncertainty's window" : "Result's window"];
  const pictures = await Promise.all(
    ["before", "after"].map(async (id, side) => {
      const values = new Float32Array(await answer.get(`${id} values`).arrayBuffer());
      return about.windows[side] && { ...about.windows[side], image: byId(id), values };
    }),
  );
  const [first, second] = about.windows.map((each) => each && String([each.low, each.high, each.unit]));
  return () =>
    first && first === second
      ? [windowFields("Window", pictures, chosenWindows)]
      : pictures.flatMap((picture, side) => (picture ? [windowFields(titles[side], [picture], chosenWindows)] : []));
}

function markSource() {
  byId("file").textContent = source?.files ? source.name : invitation;
  upload.classList.toggle("chosen", Boolean(source?.files));
  byId("clear").hidden = !source?.files;
  for (const button of examples.children) button.ariaPressed = String(button.value === source?.url);
}

// Shows the field for the generator's second input, if it has one, and returns it.
function showSecondInput() {
  for (const field of document.querySelectorAll("[data-takes]")) field.hidden = field.dataset.takes !== choices.takes[direction];
  return document.querySelector("[data-takes]:not([hidden]) input");
}

async function contentOf(name, files) {
  const { megabytes } = upload.dataset;
  const together = new Blob(files);
  if (together.size > megabytes * 1e6) throw new Error(`Cannot use ${name}: it is over ${megabytes} MB. Use the translate command.`);
  return together.arrayBuffer().catch(() => {
    throw new Error(`Cannot read ${name}. It is a folder, or has changed since you chose it.`);
  });
}

async function update() {
  request.abort();
  const { signal } = (request = new AbortController());
  emptyResult();
  markSource();
  const second = showSecondInput();
  byId("unmask").hidden = !byId("mask").value;
  if (!source) return say(examples.children.length ? "Drop an image, or pick one." : "Drop an image.");
  const { name, files } = source;
  const query = new URLSearchParams({ direction, checkpoint: checkpoint.value, uncertainty: byId("uncertainty").checked });
  for (const field of [second, ...byId("control").querySelectorAll("input")]) if (field?.value) query.append(field.id, field.value);
  say(`Translating ${name}…`);
  try {
    const parts = [...(files ?? [new File([await (await ask(source.url, { signal })).blob()], name)])];
    parts.push(...(second?.files ?? []), ...byId("mask").files);
    for (const part of parts) query.append("name", part.name);
    for (const part of parts) query.append("size", part.size);
    const body = await contentOf(name, parts);
    const answer = await (await ask(`translation?${query}`, { method: "PUT", body, signal })).formData();
    const urls = ["before", "after", "result"].map((part) => URL.createObjectURL(answer.get(part)));
    if (signal.aborted) return urls.forEach(URL.revokeObjectURL);
    [byId("before").src, byId("after").src] = objectUrls = urls;
    await Promise.all([byId("before").decode(), byId("after").decode()]);
    const about = JSON.parse(answer.get("about"));
    const windows = await windowsOf(answer, about);
    if (signal.aborted) return;
    byId("windows").replaceChildren(...windows());
    hasResult = true;
    showVerdict(about.verdict);
    Object.assign(download, { href: urls[2], download: about.download, ariaDisabled: "false" });
    byId("pictures").hidden = false;
    byId("warnings").textContent = about.warnings.join("\n");
    const part = about.shown && ` Shown: ${about.shown}. The download has them all.`;
    const legend = byId("uncertainty").checked ? " Shown is its uncertainty: the error to expect." : "";
    say(`${name}: ${arrow(direction)}, ${about.model}.${legend}${part}`);
    byId("result").scrollIntoView({ block: "nearest" }); // On a phone it lies below the choices.
  } catch (error) {
    if (!signal.aborted) say(error.message, true);
  }
}

function choose(chosen) {
  source = chosen;
  chosenWindows = {};
  update();
}

function showExamples() {
  const buttons = (choices.examples[direction] ?? []).map((name, number) => {
    const url = `examples/${direction}/${number}`;
    const button = element("button", { value: url, onclick: () => choose({ name, url }) });
    button.append(element("img", { src: `${url}?thumbnail`, alt: name, draggable: false }));
    return button;
  });
  examples.replaceChildren(...buttons);
}

function showDirections() {
  [direction] = choices.directions;
  for (const name of choices.directions) {
    const radio = element("input", { type: "radio", name: "direction", checked: name === direction });
    radio.onchange = () => {
      direction = name;
      showExamples();
      choose(source?.files && source); // A test image belongs to the other direction.
    };
    byId("directions").appendChild(element("label")).append(radio, arrow(name));
  }
}

// A live run saves and prunes checkpoints. The chosen one stays in the list, so that it still says what is shown.
async function refreshChoices() {
  choices = await (await ask("choices")).json();
  const chosen = checkpoint.value || choices.checkpoints[0];
  const names = [...new Set([...choices.checkpoints, chosen])];
  if (String(names) !== String([...checkpoint.options].map((option) => option.value))) {
    checkpoint.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  }
}

upload.querySelector("input").onchange = ({ target }) => {
  if (target.files.length) choose(caseOf([...target.files]));
  target.value = ""; // Or choosing the same file again would be no change.
};
byId("clear").onclick = () => choose(undefined);
for (const field of document.querySelectorAll("#checkpoint, #uncertainty, [data-takes] input, #control input")) field.onchange = update;
byId("strength").oninput = ({ target }) => (byId("control").querySelector("output").value = target.value);
byId("unmask").onclick = () => {
  byId("mask").value = "";
  update();
};
byId("pictures").querySelector("input").oninput = ({ target }) => byId("slider").style.setProperty("--at", `${target.value}%`);

addEventListener("dragstart", (event) => event.preventDefault()); // A click that slips is no drop.
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const files = [...event.dataTransfer.files];
  if (files.length) choose(caseOf(files));
  else if (!hasResult) say("That is no file. Save it, and drop the file.", true);
});

try {
  await refreshChoices();
  showDirections();
  showExamples();
  update();
  setInterval(() => refreshChoices().catch(() => {}), 1000 * CHOICES_SECONDS);
} catch (error) {
  say(error.message, true);
}
