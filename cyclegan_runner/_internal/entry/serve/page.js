// Any change of image, direction or checkpoint goes through update(). That empties the result first, and drops
// the answer to an earlier request, so what is marked, shown and downloaded always agree.
const byId = (id) => document.getElementById(id);
const [upload, examples, checkpoint, note, download] = ["upload", "examples", "checkpoint", "note", "download"].map(byId);
const invitation = byId("file").textContent;
const CHOICES_SECONDS = 5;

let choices = { directions: [], checkpoints: [], examples: {} };
let direction;
let source; // Either {name, files} for the visitor's own, or {name, url} for a test image.
let request = new AbortController();
let objectUrls = [];

const arrow = (name) => ({ a2b: "A → B", b2a: "B → A" })[name] ?? name;
const caseOf = (files) => ({ name: files.map((file) => file.name).join(", "), files }); // Several files are channels.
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
  byId("file").textContent = source?.files ? source.name : invitation;
  upload.classList.toggle("chosen", Boolean(source?.files));
  byId("clear").hidden = !source?.files;
  for (const button of examples.children) button.ariaPressed = String(button.value === source?.url);
}

async function contentOf({ name, files, url }, signal) {
  if (url) return (await ask(url, { signal })).blob();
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
  if (!source) return say(examples.children.length ? "Drop an image, or pick one." : "Drop an image.");
  const { name, files } = source;
  const query = new URLSearchParams({ direction, checkpoint: checkpoint.value, uncertainty: byId("uncertainty").checked });
  for (const each of files ?? [source]) query.append("name", each.name);
  for (const { size } of files ?? []) query.append("size", size);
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
  const files = [...event.dataTransfer.files];
  choose(files.length ? caseOf(files) : undefined);
  if (!source) say("That is no file. Save it, and drop the file.", true);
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
