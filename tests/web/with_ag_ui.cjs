const assert = require("node:assert/strict");
const { test } = require("node:test");
const { HttpAgent, plain } = require("./clients.cjs");

const base = process.argv[2];
const headers = { "x-user": "ann" };
const open = (threadId = crypto.randomUUID()) => new HttpAgent({ url: `${base}/ag-ui`, threadId, headers });
const answer = (agent) => agent.messages.at(-1).content;
const decide = (agent, payload) => agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload }));

async function run(agent, parameters, subscriber) {
  await agent.runAgent(parameters, subscriber);
  const stored = await (await fetch(`${base}/threads/${agent.threadId}?format=ag-ui`, { headers })).json();
  assert.deepEqual(plain(agent.messages), stored.messages);
  return agent;
}

function say(agent, content, parameters, subscriber) {
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  return run(agent, parameters, subscriber);
}

test("text, reasoning, calls and their data", async () => {
  const agent = await say(open(), "think");
  assert.deepEqual(agent.messages.map((each) => each.content), ["think", "Hmm.", "Thought."]);
  await say(agent, 'call stock {}\ncall broken {"on_purpose": true}');
  assert.deepEqual(agent.messages.find((each) => each.toolCallId === "c0").metadata.data, { shelf: "B2" });
  assert.equal(answer(await say(agent, "call close {}")), "Closed.");
});

test("an approval with edited arguments, sent again from a second tab", async () => {
  const agent = await say(open(), 'call refund {"cents": 500}');
  assert.equal(agent.pendingInterrupts[0].message, "It pays out 500 cents.");
  const resume = decide(agent, { approved: true, editedArgs: { cents: 101 } });
  assert.equal(answer(await run(agent, { resume })).includes("refunded 101"), true);
  assert.deepEqual(plain((await run(open(agent.threadId), { resume })).messages), plain(agent.messages));
  await say(agent, "Thanks.");
});

test("citations, also for a client that left before them", async () => {
  const agent = await say(open(), "cite");
  assert.deepEqual(agent.messages[1].metadata, { citations: [{ url: "https://a.example/", title: "A" }] });
  delete agent.messages[1].metadata;
  await run(agent);
});

test("a denial", async () => {
  const agent = await say(open(), 'call refund {"cents": 500}');
  assert.match(answer(await run(agent, { resume: decide(agent, { approved: false, reason: "Too much." }) })), /Too much/);
});

test("a child agent's approval", async () => {
  const agent = await say(open(), `call clerk ${JSON.stringify({ task: 'call refund {"cents": 102}' })}`);
  const calls = agent.messages.at(-1).toolCalls;
  assert.equal(calls.find(({ id }) => id === agent.pendingInterrupts[0].toolCallId).function.name, "refund");
  assert.match(answer(await run(agent, { resume: decide(agent, { approved: true }) })), /refunded 102/);
});

test("the browser's own tool", async () => {
  const tools = [{ name: "paint", description: "Paint the page.", parameters: { type: "object" } }];
  let waiting;
  const onRunFinishedEvent = ({ pendingToolCallIds }) => void (waiting = pendingToolCallIds);
  const agent = await say(open(), 'call paint {"colour": "red"}\ncall stock {}', { tools }, { onRunFinishedEvent });
  assert.deepEqual(waiting, ["c0"]);
  agent.addMessage({ id: "mine", role: "tool", toolCallId: "c0", content: "painted" });
  assert.match(answer(await run(agent, { tools })), /^Got painted/);
});

test("an attachment", async () => {
  const file = { type: "document", source: { type: "data", value: btoa("hello"), mimeType: "text/plain" }, metadata: { filename: "a.txt" } };
  assert.match(answer(await say(open(), [{ type: "text", text: "Read it." }, file])), /\[a.txt 5\]/);
});

test("regenerating and editing", async () => {
  const agent = await say(await say(open(), "think"), "two");
  const first = answer(agent);
  agent.setMessages(agent.messages.slice(0, -1));
  assert.notEqual(answer(await run(agent)), first);
  agent.setMessages([{ ...agent.messages[0], content: "one" }]);
  assert.match(answer(await run(agent)), /to one$/);
  assert.equal(agent.messages.length, 2);
  const stale = await run(open((await say(agent, "think")).threadId));
  agent.setMessages([{ ...agent.messages[0], content: "uno" }]);
  await run(agent);
  assert.equal((await run(stale)).messages.length, 2);
});

test("half a message is taken back", async () => {
  assert.equal(answer(await say(open(), "retry A false start")), "Second try.");
});

test("a stale tab is given the turns that it missed", async () => {
  const agent = await say(open(), "think");
  const stale = await run(open(agent.threadId));
  await say(agent, "think");
  assert.equal((await say(stale, "three")).messages.length, 8);
});

test("an error", async () => {
  let message;
  const agent = open();
  agent.addMessage({ id: "m1", role: "user", content: "crash" });
  await agent.runAgent({}, { onRunErrorEvent: ({ event }) => void (message = event.message) });
  assert.equal(message, "The run failed.");
});

test("a dropped run is joined in mid-message", async () => {
  const agent = open();
  agent.addMessage({ id: "m1", role: "user", content: "wait" });
  await agent.runAgent({}, { onMessagesChanged: ({ messages }) => void (messages[1]?.content && agent.abortRun()) });
  const onTextMessageContentEvent = () => void fetch(new URL("/gate", base), { method: "POST" });
  assert.equal(answer(await run(agent, {}, { onTextMessageContentEvent })), "First half, second half.");
});
