"use strict";
const element = (id) => document.getElementById(id);
const { store, skip, classes: knownClasses, images } = JSON.parse(element("data").textContent);
const KEYS = "1234567890abcdefghijklmnopqrstuvwxyz";
const STORE = `campal_jax ${store}`;
const folded = (name) => name.normalize().toLowerCase();

// Answers are kept by image, so those not yet handed in survive into the next query's page.
let state = { answers: {}, times: {}, classes: [], undo: [] };
let current = 0;
let canSave = true;

function load() {
  try {
    state = { ...state, ...JSON.parse(localStorage.getItem(STORE)) };
  } catch {
    canSave = false;
  }
  state.undo = state.undo.filter(({ id }) => images.some((image) => image.id === id));
}

function save() {
  try {
    localStorage.setItem(STORE, JSON.stringify(state));
  } catch {
    canSave = false;
  }
}

function allClasses() {
  const known = new Set(knownClasses.map(folded));
  const used = new Set(images.map(({ id }) => state.answers[id]));
  return [...knownClasses, ...state.classes.filter((name) => used.has(name) && !known.has(folded(name)))];
}

function nextOpen(start) {
  const order = images.map((_, step) => (start + step) % images.length);
  return order.find((place) => !state.answers[images[place].id]) ?? current;
}

// Each download repeats the earlier answers. Their times keep them from undoing a correction.
function decide(id, label) {
  state.answers[id] = label;
  state.times[id] = new Date().toISOString();
}

function answer(label) {
  if (!images.length) return;
  const { id } = images[current];
  state.undo.push({ id, before: state.answers[id] });
  decide(id, label);
  save();
  show(nextOpen(current));
}

function undo() {
  const last = state.undo.pop();
  if (!last) return;
  decide(last.id, last.before);
  save();
  show(images.findIndex(({ id }) => id === last.id));
}

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const tiles = images.map(({ src, path }, place) =>
  make("button", { title: path, onclick: () => show(place) }, make("img", { src, alt: "", loading: "lazy" }), make("span")),
);

function show(place) {
  current = Math.max(0, Math.min(place, images.length - 1));
  const image = images[current];
  const done = images.filter(({ id }) => state.answers[id]).length;
  element("classes").replaceChildren(
    ...allClasses().map((name, number) => {
      const className = image && state.answers[image.id] === name ? "chosen" : "";
      const key = number < KEYS.length ? [make("kbd", {}, KEYS[number])] : [];
      return make("button", { className, onclick: () => answer(name) }, ...key, name);
    }),
  );
  tiles.forEach((tile, other) => {
    tile.className = other === current ? "current" : "";
    tile.lastChild.textContent = state.answers[images[other].id] ?? "";
  });
  if (image) element("picture").src = image.src;
  element("path").textContent = image?.path ?? "Every image is labeled or skipped.";
  Object.assign(element("bar"), { max: images.length, value: done });
  element("count").textContent = `${done} of ${images.length}`;
  element("undo").disabled = !state.undo.length;
  element("download").className = done === images.length ? "due" : "";
  element("message").textContent =
    done === images.length ? "All done. Download the answers, and give the file to the label command."
    : canSave ? "" : "This browser keeps no progress here. Download the answers before you close the page.";
}

function download() {
  // A leading quote keeps a spreadsheet from taking the text for a formula.
  const cell = (text) => `"${(/^'*\s*[=+\-@]/.test(text) ? "'" : "") + text.replaceAll('"', '""')}"`;
  const rows = images.map(({ id, path }) => [path, state.answers[id] ?? "", id, state.times[id] ?? ""].map(cell).join(","));
  const file = new Blob([["path,label,campal_id,updated_at", ...rows, ""].join("\r\n")], { type: "text/csv" });
  make("a", { href: URL.createObjectURL(file), download: "answers.csv" }).click();
}

element("add").onsubmit = (event) => {
  event.preventDefault();
  const typed = element("name").value.trim().replace(/\s+/g, " ");
  element("name").value = "";
  element("name").blur();
  if (!typed) return;
  const name = [skip, ...knownClasses, ...state.classes].find((other) => folded(other) === folded(typed));
  if (!name) state.classes.push(typed);
  answer(name ?? typed);
};

document.onkeydown = (event) => {
  if (event.target === element("name")) return event.key === "Escape" ? event.target.blur() : undefined;
  const shortcuts = {
    " ": () => answer(skip),
    "+": () => element("name").focus(),
    arrowleft: () => show(current - 1),
    arrowright: () => show(current + 1),
    backspace: undo,
    ...Object.fromEntries(allClasses().slice(0, KEYS.length).map((name, n) => [KEYS[n], () => answer(name)])),
  };
  const key = event.key.toLowerCase();
  const isPlain = !event.ctrlKey && !event.metaKey && !event.altKey;
  const action = isPlain ? shortcuts[key] : key === "z" && undo;
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not label a run of images unseen.
  if (!event.repeat || key.startsWith("arrow")) action();
};

element("skip").onclick = () => answer(skip);
element("undo").onclick = undo;
element("download").onclick = download;
// Another tab with this page has answered.
addEventListener("storage", () => {
  load();
  show(current);
});
element("strip").append(...tiles);
load();
show(nextOpen(0));
