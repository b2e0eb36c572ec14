// A client of the AG-UI route. The server has the history, so a request carries only what is new.

const byId = (id) => document.getElementById(id);
const newId = () => Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, "0")).join("");
const BASE = location.pathname.replace(/\/?$/, "/");
const STATUS_WORDS = { ok: "done", error: "failed", unknown: "outcome unknown", waiting: "waits for you", paused: "waits" };

let thread; // all that is known of the open one
let attached = [];
let editing = null; // the id of the message that the next one replaces
let isDrawDue = false;

// The page's query goes with each request, since `ferrule web` keeps its token there.
const address = (path) => BASE + path + location.search;
const threadPath = (rest = "") => `threads/${encodeURIComponent(thread.id)}${rest}`;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

class Refused extends Error {}

async function request(method, path, body, signal) {
  const headers = method === "POST" ? { "content-type": "application/json" } : {};
  const response = await fetch(address(path), { method, headers, body: body && JSON.stringify(body), signal });
  if (!response.ok) throw Object.assign(new Refused(await response.text()), { status: response.status });
  return response;
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield* lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
  }
}

// Sends the input and follows the run to its end, through any lost connection. False if the server refused it.
async function run(input = {}) {
  const own = thread;
  own.reading?.abort();
  const { signal } = (own.reading = new AbortController());
  const runId = newId();
  Object.assign(own, { isRunning: true, error: "", note: "", waiting: new Map(), answers: new Map() });
  drawSoon();
  let isAccepted = false;
  while (own.isRunning) {
    try {
      const body = { threadId: own.id, runId, messages: [], ...(isAccepted ? {} : input) };
      const response = await request("POST", "ag-ui", body, signal);
      [isAccepted, own.messages, own.note] = [true, body.messages.slice(), ""];
      listThreads();
      for await (const event of eventsOf(response)) apply(own, event);
    } catch (error) {
      if (signal.aborted) return true;
      if (error instanceof Refused) Object.assign(own, { isRunning: false, error: error.message });
    }
    if (own.isRunning) {
      own.note = "Reconnecting…";
      drawSoon();
      await sleep(1000);
    }
  }
  drawSoon();
  listThreads();
  return isAccepted;
}

function apply(own, event) {
  function message(id, role) {
    if (!own.messages.some((each) => each.id === id)) own.messages.push({ id, role, content: "" });
    return own.messages.findLast((each) => each.id === id);
  }
  const call = (id) => own.messages.flatMap((each) => each.toolCalls ?? []).findLast((each) => each.id === id);

  switch (event.type) {
    case "MESSAGES_SNAPSHOT":
      own.messages = event.messages;
      break;
    case "TEXT_MESSAGE_START":
    case "REASONING_MESSAGE_START":
      message(event.messageId, event.role);
      break;
    case "TEXT_MESSAGE_CONTENT":
    case "REASONING_MESSAGE_CONTENT":
      message(event.messageId).content += event.delta;
      break;
    case "TEXT_MESSAGE_END":
      if (event.metadata) message(event.messageId).metadata = event.metadata;
      break;
    case "TOOL_CALL_START":
      if (!call(event.toolCallId)) {
        const calls = (message(event.parentMessageId, "assistant").toolCalls ??= []);
        calls.push({ id: event.toolCallId, function: { name: event.toolCallName, arguments: "" } });
      }
      break;
    case "TOOL_CALL_ARGS": // they come whole
      call(event.toolCallId).function.arguments = event.delta;
      break;
    case "TOOL_CALL_RESULT":
      Object.assign(message(event.messageId, "tool"), event);
      own.note = "";
      break;
    case "CUSTOM":
      own.note = noteFor(event.value) ?? own.note;
      break;
    case "RUN_FINISHED":
      for (const each of event.outcome.interrupts ?? []) own.waiting.set(each.toolCallId, each);
      for (const id of event.outcome.pendingToolCallIds ?? []) own.waiting.set(id, { toolCallId: id });
      Object.assign(own, { isRunning: false, note: event.outcome.type === "cancelled" ? "Stopped." : "" });
      break;
    case "RUN_ERROR":
      Object.assign(own, { isRunning: false, error: event.message, note: "" });
      break;
  }
  drawSoon();
}

function noteFor(event) {
  if (event.type === "ChildEvent") return noteFor(event.event);
  if (event.type === "CallDelta") return `Writing a call of ${event.name}…`;
  return event.type === "Progress" ? event.message : undefined;
}

// The answers go together once each waiting call has one. A second click finds its call answered.
async function answer(callId, given) {
  const own = thread;
  if (!own.waiting.has(callId) || own.answers.has(callId)) return;
  own.answers.set(callId, given);
  drawSoon();
  if (own.answers.size < own.waiting.size) return;
  const { waiting } = own;
  const answers = [...own.answers.values()];
  byId("prompt").focus();
  const input = { resume: answers.filter((each) => each.interruptId), messages: answers.filter((each) => each.role) };
  if (!(await run(input))) own.waiting = waiting;
}

async function send() {
  const text = byId("prompt").value.trim();
  if (!text && !attached.length) return;
  const [files, edited, own] = [attached, editing, thread];
  compose("", [], null);
  let isTaken = false;
  let isMessage = !own.isRunning || files.length > 0 || Boolean(edited);
  if (!isMessage) {
    try {
      await request("POST", threadPath("/steer"), { text });
      isTaken = true;
      own.note = "Your words will join the run.";
    } catch (error) {
      isMessage = error.status === 409; // the run has just ended, and the page is about to hear of it
      if (!isMessage) showError(error);
      while (isMessage && own.isRunning && own === thread) await sleep(20);
    }
  }
  if (isMessage && own === thread) {
    history.replaceState(null, "", `#${encodeURIComponent(own.id)}`);
    const content = files.length ? [{ type: "text", text }, ...files] : text;
    const { waiting } = own;
    const resume = [...waiting.values()].filter(({ id }) => id && !edited).map(({ id }) => ({ interruptId: id, status: "cancelled" }));
    byId("scroller").scrollTop = byId("scroller").scrollHeight;
    isTaken = await run({ messages: [{ id: edited ?? newId(), role: "user", content }], resume });
    if (!isTaken) own.waiting = waiting;
  }
  if (!isTaken && own === thread && !byId("prompt").value) compose(text, files, edited);
  drawSoon();
}

function compose(text, files, messageId) {
  [byId("prompt").value, attached, editing] = [text, files, messageId];
  const chip = (label, onclick) => element("button", { type: "button", className: "quiet", onclick }, `${label} ✕`);
  const chips = files.map((file) => chip(fileName(file), () => compose(byId("prompt").value, files.filter((each) => each !== file), editing)));
  if (editing) chips.unshift(chip("Editing a message", () => compose("", [], null)));
  byId("attached").replaceChildren(...chips);
}

async function attach(files) {
  for (const file of files) {
    const reader = new FileReader();
    await new Promise((resolve) => Object.assign(reader, { onloadend: resolve }).readAsDataURL(file));
    if (reader.error) return showError(reader.error);
    const source = { type: "url", value: reader.result, mimeType: file.type || "text/plain" };
    compose(byId("prompt").value, [...attached, { type: "document", source, metadata: { filename: file.name } }], editing);
  }
}

function showError(error) {
  thread.error = error.message;
  drawSoon();
}

const fileName = (part) => part.metadata?.filename ?? part.source.mimeType;
const partsOf = ({ content }) => (Array.isArray(content) ? content : [{ type: "text", text: content }]);
const isPrompt = (message) => message.role === "user" && !/^[0-9a-f]{16}-\d+-\d+$/.test(message.id); // not steered words
const badge = (status) => element("span", { className: `badge ${status}` }, STATUS_WORDS[status] ?? status);
const button = (label, onclick, className = "") => element("button", { type: "button", className, onclick }, label);

// What a person approves must hide nothing, so invisible characters are spelled as JSON would.
const visible = (text) =>
  text.replace(/(?![\n\t])[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu, (character) =>
    character.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join(""),
  );

// Numbers keep their digits: a large id must not be shown, or sent back, rounded.
const parse = (text) => JSON.parse(text, (_, value, raw) => (typeof value === "number" && raw ? JSON.rawJSON(raw.source) : value));

function indented(text) {
  try {
    return /^[[{]/.test(text) ? JSON.stringify(parse(text), null, 2) : text;
  } catch {
    return text;
  }
}

function userView(message) {
  const parts = partsOf(message);
  const text = parts.filter((part) => !part.source).map((part) => part.text).join("\n");
  const files = parts.filter((part) => part.source);
  function edit() {
    compose(text, files, message.id);
    byId("prompt").focus();
  }
  const names = files.map((file) => element("span", { className: "file" }, fileName(file)));
  const bubble = element("div", { className: "bubble" }, text, names);
  return element("div", { className: "message user" }, isPrompt(message) && button("Edit", edit, "quiet"), bubble);
}

function sourcesView(citations) {
  const items = citations.map(({ url, title }) => element("li", {}, link(url, visible(title || url))));
  return element("ol", { className: "message sources", ariaLabel: "Sources" }, items);
}

function callView(call, result, waiting, status) {
  const block = (label, text) => [element("div", { className: "label" }, label), element("pre", {}, text)];
  const { name, arguments: raw } = call.function;
  const shown = visible(indented(raw));
  const body = element("div", { className: "body" }, waiting?.message && element("p", { className: "reason" }, visible(waiting.message)));
  body.append(...block("Arguments", shown));
  if (waiting) body.append(waiting.id ? decisionForm(call, waiting, body.lastChild) : resultForm(call));
  if (result) body.append(...block("Result", indented(result.content)));
  if (result?.metadata.data !== undefined) body.append(...block("Data", JSON.stringify(result.metadata.data, null, 2)));
  const summary = element("summary", {}, element("code", { className: "name" }, visible(name)));
  summary.append(element("code", { className: "preview" }, visible(raw.slice(0, 300))), badge(status));
  return element("details", { className: waiting ? "call waits" : "call", open: Boolean(waiting) }, summary, body);
}

function decisionForm(call, interrupt, shown) {
  const text = shown.textContent;
  const editor = element("textarea", { value: text, rows: Math.min(text.split("\n").length + 1, 16), hidden: true, spellcheck: false, ariaLabel: "Arguments" });
  const reason = element("input", { placeholder: "Why not? (optional)", ariaLabel: "Reason for denying" });
  const problem = element("p", { className: "problem", role: "alert", hidden: true });
  const decide = (payload) => answer(call.id, { interruptId: interrupt.id, status: "resolved", payload });

  function approve() {
    if (editor.value === text) return decide({ approved: true });
    try {
      const editedArgs = parse(editor.value);
      if (editedArgs?.constructor !== Object) throw new Error("The arguments must be an object.");
      decide({ approved: true, editedArgs });
    } catch (error) {
      Object.assign(problem, { hidden: false, textContent: error.message });
    }
  }

  function edit() {
    [shown.hidden, editor.hidden, this.hidden] = [true, false, true];
    editor.focus();
  }

  const deny = button("Deny", () => decide({ approved: false, reason: reason.value }));
  const actions = element("div", { className: "actions" }, button("Approve", approve, "primary"), button("Edit", edit), deny, reason);
  return element("div", {}, editor, problem, actions);
}

function resultForm(call) {
  const editor = element("textarea", { rows: 2, placeholder: "This tool’s result comes from outside. Type one.", ariaLabel: "Result" });
  const give = () => answer(call.id, { id: newId(), role: "tool", toolCallId: call.id, content: editor.value });
  return element("div", {}, editor, element("div", { className: "actions" }, button("Send result", give, "primary")));
}

// Each row of the log: its key, what it is drawn from, and how.
function* rows() {
  const results = new Map(thread.messages.filter((each) => each.role === "tool").map((each) => [each.toolCallId, each]));
  for (const message of thread.messages) {
    const { id, role, content } = message;
    if (role === "user") {
      yield [id, content, () => userView(message)];
    } else if (role === "reasoning") {
      yield [id, content, () => element("details", { className: "message reasoning" }, element("summary", {}, "Reasoning"), content)];
    } else if (role === "assistant" && content) {
      yield [id, content, () => element("div", { className: "message prose" }, markdown(content))];
    }
    const citations = message.metadata?.citations;
    if (citations) yield [`${id} sources`, id, () => sourcesView(citations)];
    for (const call of message.toolCalls ?? []) {
      const result = results.get(call.id);
      const waiting = thread.answers.has(call.id) ? undefined : thread.waiting.get(call.id);
      const open = thread.answers.has(call.id) ? "answered" : thread.isRunning ? "running" : "open";
      const status = result?.metadata.status ?? (waiting ? "waiting" : open);
      yield [`${id} ${call.id}`, `${status} ${waiting?.id} ${call.function.arguments}`, () => callView(call, result, waiting, status)];
    }
  }
}

// A row that has not changed keeps its node, and with it the focus, the selection and whatever was typed.
function drawLog() {
  const log = byId("messages");
  const drawn = new Map();
  for (const [key, source, view] of rows()) {
    const old = thread.drawn.get(key);
    const node = old?.source === source ? old.node : view();
    if (old?.node.open) node.open = true;
    drawn.set(key, { source, node });
  }
  const nodes = new Set([...drawn.values()].map(({ node }) => node));
  for (const node of [...log.children]) if (!nodes.has(node)) node.remove();
  [...nodes].forEach((node, index) => log.children[index] === node || log.insertBefore(node, log.children[index] ?? null));
  thread.drawn = drawn;
}

function draw() {
  isDrawDue = false;
  const scroller = byId("scroller");
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  const { isRunning, error, note } = thread;
  const hasBegun = thread.messages.length > 0;
  drawLog();
  byId("messages").ariaBusy = isRunning;
  byId("empty").hidden = hasBegun || isRunning;
  byId("status").textContent = note || (isRunning ? "Working…" : "");
  Object.assign(byId("error"), { hidden: !error, textContent: error });
  Object.assign(byId("again"), { hidden: isRunning || !hasBegun || thread.waiting.size > 0, textContent: error ? "Try again" : "Regenerate" });
  const hasRunPage = hasBegun && byId("run-page").dataset.isServed === "true";
  Object.assign(byId("run-page"), { hidden: !hasRunPage, href: address(threadPath("/page")) });
  byId("delete").hidden = !hasBegun;
  byId("stop").hidden = !isRunning;
  if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

function drawSoon() {
  if (!isDrawDue) requestAnimationFrame(draw);
  isDrawDue = true;
}

async function listThreads() {
  const listed = await request("GET", "threads").then((response) => response.json(), () => null);
  if (!listed) return;
  const focused = document.activeElement.closest("#threads a")?.hash;
  const links = listed.map(({ id, title, status }) => {
    const properties = { href: `#${encodeURIComponent(id)}`, ariaCurrent: id === thread.id ? "page" : null };
    const isNotable = status === "running" || status === "paused";
    return element("a", properties, element("span", { className: "title" }, title || "Untitled"), isNotable && badge(status));
  });
  byId("threads").replaceChildren(...links.map((each) => element("li", {}, each)));
  links.find((each) => each.hash === focused)?.focus();
}

function showThreads(isShown) {
  byId("sidebar").classList.toggle("open", isShown);
  byId("menu").ariaExpanded = isShown;
}

function openThread() {
  thread?.reading?.abort();
  const id = decodeURIComponent(location.hash.slice(1));
  thread = { id: id || newId(), messages: [], waiting: new Map(), answers: new Map(), drawn: new Map(), error: "", note: "" };
  if (editing) compose("", [], null);
  showThreads(false);
  draw();
  if (id) run();
  else listThreads();
}

function newThread() {
  if (location.hash) history.pushState(null, "", location.pathname + location.search);
  openThread();
  byId("prompt").focus();
}

const stop = () => request("POST", threadPath("/cancel")).catch(showError);

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  send();
};
byId("prompt").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};
byId("prompt").onpaste = (event) => void attach([...event.clipboardData.files]);
byId("attach").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => attach([...target.files]).then(() => (target.value = ""));
byId("again").onclick = () => thread.isRunning || run({ messages: [thread.messages.findLast(isPrompt)], forwardedProps: { regenerate: true } });
byId("stop").onclick = stop;
byId("new").onclick = newThread;
byId("menu").onclick = () => showThreads(!byId("sidebar").classList.contains("open"));
byId("threads").onclick = () => showThreads(false);
byId("delete").onclick = () => confirm("Delete this thread?") && request("DELETE", threadPath()).then(newThread, showError);
addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && thread.isRunning && stop());
addEventListener("hashchange", openThread);
openThread();
