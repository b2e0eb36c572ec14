// Many chats at once on two servers. Connections are cut at random, and the test kills a server when told "kill".
const assert = require("node:assert/strict");
const { HttpAgent, chatClass, comparable, plain, sleep } = require("./clients.cjs");

const [count, ...servers] = process.argv.slice(2);
const Chat = chatClass("ai");
const pick = (list) => list[Math.floor(Math.random() * list.length)];
const prompt = (number) => `call ship {"order": ${number}}\ncall refund {"cents": ${number}}`;
console.error = console.warn = () => {}; // the clients report each cut
let [cuts, approvals] = [0, 0];

function countApproval() {
  if (++approvals === Math.ceil(count / 2)) console.log("kill");
}

async function unreliable(url, init) {
  const response = await fetch(pick(servers) + new URL(url).pathname, init);
  if (response.status !== 200 || Math.random() < 0.4) return response;
  let left = Math.random() * 2500;
  const cut = new TransformStream({
    transform(chunk, stream) {
      stream.enqueue(chunk.slice(0, left));
      if ((left -= chunk.length) > 0) return;
      cuts++;
      stream.error(new TypeError("network error"));
    },
  });
  return new Response(response.body.pipeThrough(cut), response);
}

async function stored(headers, format) {
  const thread = await (await fetch(`${servers[1]}/threads/t?format=${format}`, { headers })).json();
  assert.equal(thread.status, "done");
  return thread.messages;
}

async function withAgUi(number, headers) {
  const agent = new HttpAgent({ url: "http://127.0.0.1/ag-ui", threadId: "t", headers, fetch: unreliable });
  agent.addMessage({ id: "m1", role: "user", content: prompt(number) });
  for (let outcome; outcome !== "success"; await sleep(Math.random() * 200)) {
    const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload: { approved: true } }));
    await agent.runAgent({ resume }, { onRunFinishedEvent: (finished) => void (outcome = finished.outcome) }).catch(() => {});
    if (outcome === "interrupt" && !resume.length) countApproval();
  }
  assert.deepEqual(plain(agent.messages), await stored(headers, "ag-ui"));
}

// Text that was cut and sent on is two parts in the client, and one in the store.
function joined(messages) {
  for (const message of messages) {
    message.parts = message.parts.reduce((parts, part) => {
      if (part.type !== "text") return [...parts, part];
      const before = parts.at(-1)?.type === "text" ? parts.pop().text : "";
      return [...parts, { type: "text", text: before + part.text }];
    }, []);
  }
  return messages;
}

async function withAiSdk(number, headers) {
  let reason;
  const transport = { api: "http://127.0.0.1/ai-sdk", headers, fetch: unreliable };
  const chat = new Chat({ id: "t", transport, onFinish: ({ finishReason }) => (reason = finishReason) });
  await chat.sendMessage({ text: prompt(number) });
  while (reason !== "stop") {
    await sleep(Math.random() * 200);
    const asking = chat.lastMessage.parts.find((part) => part.state === "approval-requested");
    if (asking) {
      await chat.addToolApprovalResponse({ id: asking.approval.id, approved: true });
      countApproval();
    }
    await (asking || Math.random() < 0.5 ? chat.sendMessage() : chat.resumeStream());
  }
  assert.deepEqual(joined(comparable(chat.messages)), joined(comparable(await stored(headers, "ai-sdk"))));
}

const chats = Array.from({ length: count }, (_, number) => (number % 2 ? withAgUi : withAiSdk)(number, { "x-user": `user${number}` }));
Promise.all(chats).then(
  () => console.log(`finished with ${cuts} cuts`),
  (error) => {
    console.log(error.message);
    process.exit(1);
  },
);
// A client may leave a cut stream's error unhandled.
process.on("unhandledRejection", (error) => assert.ok(error instanceof TypeError, error));
