// The browser's part of page.py. Gradio runs it with `element`, and with `server`, which calls Python.
// Only this code writes to the input box, so a late reply cannot overwrite what is being typed.

const POLL_MS = 100;
const RETRY_MS = 2000;

const box = element.querySelector("textarea");
const transcript = element.querySelector(".transcript");
const offline = element.querySelector(".offline");
const stop = element.querySelector(".stop");

// sessionStorage belongs to one tab, and survives a reload.
sessionStorage.chatTab ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
box.value = sessionStorage.chatDraft ?? "";

const blocks = new Map(); // by the entry's id
let isLoaded = false;
let lastCall = Promise.resolve();
let timer;

function setDraft(text) {
  box.value = text;
  saveDraft();
}

function saveDraft() {
  try {
    sessionStorage.chatDraft = box.value;
  } catch {
    delete sessionStorage.chatDraft; // the draft is larger than the browser's storage
  }
}

function newBlock() {
  const node = document.createElement("article");
  node.innerHTML = `<div data-part="speaker"></div>
    <details><summary data-part="thinking_title"></summary><div data-part="thinking"></div></details>
    <div data-part="text"></div><div data-part="remarks"></div>`;
  return { node, parts: {}, isFinished: false };
}

function drawBlock(block, entry) {
  for (const node of block.node.querySelectorAll("[data-part]")) {
    const name = node.dataset.part;
    if (entry.parts[name] !== block.parts[name]) node.innerHTML = entry.parts[name];
  }
  block.node.style.borderLeftColor = entry.parts.colour;
  block.node.querySelector("details").hidden = !entry.parts.thinking;
  block.parts = entry.parts;
  block.isFinished = entry.is_finished;
}

function draw({ ids, changed }) {
  for (const [id, block] of blocks) {
    if (!ids.includes(id)) {
      block.node.remove();
      blocks.delete(id);
    }
  }
  for (const entry of changed) {
    if (!blocks.has(entry.id)) {
      blocks.set(entry.id, newBlock());
      transcript.append(blocks.get(entry.id).node);
    }
    drawBlock(blocks.get(entry.id), entry);
    const mayReturn = isLoaded && entry.is_finished && entry.id === ids.at(-1);
    if (mayReturn && entry.unanswered && !box.value) setDraft(entry.unanswered);
  }
  stop.disabled = changed.every((entry) => entry.is_finished);
  isLoaded = true;
}

async function callNow(action, text) {
  const finished = [...blocks.keys()].filter((id) => blocks.get(id).isFinished);
  const request = { tab: sessionStorage.chatTab, action, text, finished };
  const view = await server.act(request).catch(() => null);
  offline.hidden = Boolean(view);
  if (view) draw(view);
  else if (text) setDraft(box.value ? `${text}\n${box.value}` : text);
  clearTimeout(timer);
  if (!view || !stop.disabled) timer = setTimeout(() => call("look"), view ? POLL_MS : RETRY_MS);
}

// Calls are made one after another, so an old view never replaces a newer one.
function call(action, text = "") {
  lastCall = lastCall.then(() => callNow(action, text));
}

function send() {
  if (box.value.trim()) {
    call("send", box.value);
    setDraft("");
    transcript.parentElement.scrollTop = 0; // the end of a reversed column
  }
  box.focus();
}

box.addEventListener("input", saveDraft);
box.addEventListener("keydown", (event) => {
  // In Chinese and Japanese input, Enter also confirms a word. Safari marks that only by 229.
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229) {
    event.preventDefault();
    send();
  }
});
element.querySelector(".send").addEventListener("click", send);
stop.addEventListener("click", () => call("stop"));
element.querySelector(".clear").addEventListener("click", () => call("clear"));
box.focus();
call("look");
