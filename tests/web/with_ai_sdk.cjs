const assert = require("node:assert/strict");
const { test } = require("node:test");
const { chatClass, comparable, sleep } = require("./clients.cjs");

const [base, version] = process.argv.slice(2);
const Chat = chatClass(version);
const headers = { "x-user": "ann" };
const { lastAssistantMessageIsCompleteWithApprovalResponses: isDecided, lastAssistantMessageIsCompleteWithToolCalls: isAnswered } = Chat.ai;

const open = (options, more) =>
  new Chat({ transport: { api: `${base}/ai-sdk`, headers: { ...headers, ...more } }, sendAutomaticallyWhen: (state) => isDecided(state) || isAnswered(state), ...options });
const stored = async (chat) => (await (await fetch(`${base}/threads/${chat.id}`, { headers })).json()).messages;
const texts = (chat) => chat.lastMessage.parts.filter((part) => part.type === "text");
const answer = (chat) => texts(chat).map((part) => part.text).join("");
const asking = (chat) => chat.lastMessage.parts.find((part) => part.state === "approval-requested");

async function until(condition) {
  for (let tries = 0; !condition(); tries++) {
    assert.ok(tries < 2000, "It never happened.");
    await sleep(10);
  }
}

async function checked(chat) {
  assert.equal(chat.error, undefined);
  assert.deepEqual(comparable(chat.messages), comparable(await stored(chat)));
  await Chat.ai.validateUIMessages({ messages: await stored(chat) });
  return chat;
}

async function say(chat, text, more) {
  await chat.sendMessage({ text, ...more });
  return checked(chat);
}

async function answered(chat) {
  await until(() => chat.error || (answer(chat) && chat.status === "ready"));
  return answer(await checked(chat));
}

test("text, reasoning, calls and their data", async () => {
  const chat = await say(open({ onToolCall: () => assert.fail("It is the server's call.") }), "think");
  assert.deepEqual(chat.lastMessage.parts.map((part) => part.text), [undefined, "Hmm.", "Thought."]);
  await say(chat, 'call stock {}\ncall broken {"on_purpose": true}');
  const part = (type) => chat.lastMessage.parts.find((each) => each.type === type);
  assert.deepEqual([part("tool-stock").output, part("data-result").data], [{ left: 3 }, { shelf: "B2" }]);
  assert.equal(part("tool-broken").errorText, "There is no such order.");
  assert.equal(answer(await say(chat, "call close {}")), "Closed.");
});

test("an approval with edited arguments, sent again from a second tab", async () => {
  const chat = await say(open(), 'call refund {"cents": 500}');
  const second = open({ id: chat.id, messages: await stored(chat) });
  const { id } = asking(chat).approval;
  await chat.addToolApprovalResponse({ id, approved: true, options: { body: { editedArgs: { [id]: { cents: 101 } } } } });
  assert.match(await answered(chat), /refunded 101/);
  await second.addToolApprovalResponse({ id, approved: true });
  assert.match(await answered(second), /refunded 101/);
  await say(chat, "Thanks.");
});

test("a denial", async () => {
  const chat = await say(open(), 'call refund {"cents": 500}');
  await chat.addToolApprovalResponse({ id: asking(chat).approval.id, approved: false, reason: "Too much." });
  assert.match(await answered(chat), /Too much/);
});

test("a child agent's approval", async () => {
  const chat = await say(open(), `call clerk ${JSON.stringify({ task: 'call refund {"cents": 102}' })}`);
  assert.equal(asking(chat).type, "tool-refund");
  await chat.addToolApprovalResponse({ id: asking(chat).approval.id, approved: true });
  assert.match(await answered(chat), /refunded 102/);
});

test("a tool that runs in the browser", async () => {
  const onToolCall = ({ toolCall }) => void chat.addToolOutput({ toolCallId: toolCall.toolCallId, output: { city: "Oslo" } });
  const chat = open({ onToolCall });
  await chat.sendMessage({ text: "call locate {}\ncall stock {}" });
  assert.match(await answered(chat), /Oslo/);
});

test("a call that waits for the server holds up no decision", async () => {
  const chat = await say(open({ onToolCall: () => assert.fail("It is the server's call.") }), 'call charge {}\ncall refund {"cents": 9}');
  await chat.addToolApprovalResponse({ id: asking(chat).approval.id, approved: false });
  await until(() => chat.status === "ready" && chat.lastMessage.parts.some((part) => part.state === "output-denied"));
  assert.equal(chat.error, undefined);
});

test("an attachment", async () => {
  const files = [{ type: "file", mediaType: "text/plain", filename: "a.txt", url: `data:text/plain;base64,${btoa("hello")}` }];
  assert.match(answer(await say(open(), "Read it.", { files })), /\[a.txt 5\]/);
});

test("citations, also when the answer is sent again", async () => {
  const chat = await say(open(), "cite");
  await chat.sendMessage();
  const sources = (await checked(chat)).lastMessage.parts.filter((part) => part.type === "source-url");
  assert.deepEqual(sources.map(({ url, title }) => [url, title]), [["https://a.example/", "A"]]);
});

test("regenerating and editing", async () => {
  const chat = await say(await say(open(), "one"), "two");
  const answers = new Set([answer(chat)]);
  for (const named of [false, false, true]) {
    await chat.regenerate(named ? { messageId: chat.lastMessage.id } : {});
    answers.add(answer(await checked(chat)));
  }
  assert.equal(answers.size, 4);
  assert.match(answer(await say(chat, "uno", { messageId: chat.messages[0].id })), /to uno$/);
  assert.equal(chat.messages.length, 2);
});

test("a request that is tried again does not repeat its words", async () => {
  assert.equal(answer(await say(open(), "retry Second t")), "Second try.");
});

test("a false start is taken back, or else marked", async () => {
  const chat = open({}, { "ferrule-reset-step": String(version === "ai7") });
  await chat.sendMessage({ text: "retry A false start" });
  const kept = texts(chat).filter((part) => !part.providerMetadata?.ferrule.discarded);
  assert.deepEqual(kept.map((part) => part.text), ["Second try."]);
  if (version === "ai7") await checked(chat);
});

test("an error", async () => {
  const chat = open();
  await chat.sendMessage({ text: "crash" });
  assert.equal(chat.error.message, "The run failed.");
});

test("a dropped run is resumed in mid-message", async () => {
  const chat = open();
  chat.sendMessage({ text: "wait" });
  await until(() => chat.messages.length === 2 && answer(chat));
  await chat.stop();
  const reloaded = open({ id: chat.id, messages: await stored(chat) });
  const resuming = Promise.all([chat.resumeStream(), reloaded.resumeStream()]);
  await until(() => chat.status === "streaming" && reloaded.messages.length === 2 && answer(reloaded));
  await fetch(new URL("/gate", base), { method: "POST" });
  await resuming;
  for (const each of [chat, reloaded]) assert.equal(await answered(each), "First half, second half.");
});
