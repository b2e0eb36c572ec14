// The real clients, with the least that lets them run without a browser.
const load = require("node:module").createRequire(`${process.env.CLIENTS}/`);

exports.HttpAgent = load("@ag-ui/client").HttpAgent;
exports.sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
exports.plain = (value) => JSON.parse(JSON.stringify(value));

exports.chatClass = (name) => {
  const ai = load(name);
  return class extends ai.AbstractChat {
    static ai = ai;

    constructor({ messages = [], transport, ...options }) {
      const state = {
        status: "ready",
        messages,
        pushMessage: (message) => state.messages.push(structuredClone(message)),
        popMessage: () => state.messages.pop(),
        replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
        snapshot: (value) => structuredClone(value),
      };
      super({ state, transport: new ai.DefaultChatTransport(transport), ...options });
    }
  };
};

// Without what only the client keeps: its own record of a decision, and the ids of parts in the stream.
exports.comparable = (messages) =>
  exports.plain(messages).map(({ id, role, parts }) => ({
    id,
    role,
    parts: parts.map(({ approval, id, ...part }) => ({ ...part, asks: part.state === "approval-requested" && approval.id })),
  }));
