// Any change of image, direction or checkpoint goes through update(). That empties the result first, and drops
// the answer to an earlier request, so what is marked, shown and downloaded always agree.
const byId = (id) => document.getElementById(id);
const [upload, examples, checkpoint, note, download] = ["upload", "examples", "checkpoint", "note", "download"].map(byId);
const invitation = byId("file").textContent;
const CHOICES_SECONDS = 5;

let choices = { directions: [], checkpoints: [], examples: {} };
let direction;
let source; // Either {name, file} for the visitor's own, or {name, url} for a test image.
let request = new AbortController();
let objectUrls = [];

const arrow = (name) => ({ a2b: "A → B", b2a: "B → A" })[name] ?? name;
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

function say(text, isFailure = false) {
  note.textContent = text;
  note.className = isFailure ? "failure" : "";
  if (isFailure) note.scrollIntoView({ block: "nearest" });
}

async function ask(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer. Is `serve` still running?");
  });
  if (response.status === 401) location.reload(); // It has been restarted, and its login page says so.
  if (!response.ok) throw new Error(response.status === 401 ? "Log in again." : await response.text());
  return response;
}

function emptyResult() {
  byId("pictures").hidden = true;
  byId("warnings").textContent = "";
  download.removeAttribute("href");
  download.removeAttribute("download");
  download.ariaDisabled = "true";
  objectUrls.splice(0).forEach(URL.revokeObjectURL);
}

function markSource() {
  byId("file").textContent = source?.file ? source.name : invitation;
  upload.classList.toggle("chosen", Boolean(source?.file));
  byId("clear").hidden = !source?.file;
  for (const button of examples.children) button.ariaPressed = String(button.value === source?.url);
}

async function contentOf({ name, file, url }, signal) {
  if (url) return (await ask(url, { signal })).blob();
  const { megabytes } = upload.dataset;
  if (file.size > megabytes * 1e6) throw new Error(`Cannot use ${name}: it is over ${megabytes} MB. Use the translate command.`);
  return file.arrayBuffer().catch(() => {
    throw new Error(`Cannot read ${name}. It is a folder, or has changed since you chose it.`);
  });
}

async function update() {
  request.abort();
  const { signal } = (request = new AbortController());
  emptyResult();
  markSource();
  if (!source) return say(examples.children.length ? "Drop an image, or pick one." : "Drop an image.");
  const { name } = source;
  const query = new URLSearchParams({ name, direction, checkpoint: checkpoint.value, uncertainty: byId("uncertainty").checked });
  say(`Translating ${name}…`);
  try {
    const body = await contentOf(source, signal);
    const answer = await (await ask(`translation?${query}`, { method: "PUT", body, signal })).formData();
    const urls = ["before", "after", "result"].map((part) => URL.createObjectURL(answer.get(part)));
    if (signal.aborted) return urls.forEach(URL.revokeObjectURL);
    [byId("before").src, byId("after").src] = objectUrls = urls;
    await Promise.all([byId("before").decode(), byId("after").decode()]);
    if (signal.aborted) return;
    const about = JSON.parse(answer.get("about"));
    Object.assign(download, { href: urls[2], download: about.download, ariaDisabled: "false" });
    byId("pictures").hidden = false;
    byId("warnings").textContent = about.warnings.join("\n");
    const part = about.shown && ` Shown: ${about.shown}. The download has them all.`;
    const legend = about.white ? ` Its uncertainty: white is ${about.white} or more.` : "";
    say(`${name}: ${arrow(direction)}, ${about.model}.${legend}${part}`);
  } catch (error) {
    if (!signal.aborted) say(error.message, true);
  }
}

function choose(chosen) {
  source = chosen;
  update();
}

function showExamples() {
  const buttons = (choices.examples[direction] ?? []).map((name, number) => {
    const url = `examples/${direction}/${number}`;
    const button = element("button", { value: url, onclick: () => choose({ name, url }) });
    button.append(element("img", { src: `${url}?thumbnail`, alt: name }));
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
      choose(source?.file && source); // A test image belongs to the other direction.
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
  const [file] = target.files;
  if (file) choose({ name: file.name, file });
  target.value = ""; // Or choosing the same file again would be no change.
};
byId("clear").onclick = () => choose(undefined);
checkpoint.onchange = byId("uncertainty").onchange = update;
byId("pictures").querySelector("input").oninput = ({ target }) => byId("slider").style.setProperty("--at", `${target.value}%`);

addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const [file, ...others] = event.dataTransfer.files;
  choose(file && !others.length ? { name: file.name, file } : undefined);
  if (!source) say(file ? "Drop one file at a time. A series is for the translate command." : "That is no file. Save it, and drop the file.", true);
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
