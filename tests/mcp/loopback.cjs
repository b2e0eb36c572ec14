// The reference servers and the conformance suite listen on every interface, and have no option against it.
// A host given to listen() would make the bind asynchronous, and the suite reads its port at once.
const { prototype } = require("node:net").Server;
const bind = prototype._listen2;
prototype._listen2 = function (address, port, family, ...rest) {
  return bind.call(this, address ?? "127.0.0.1", port, address ? family : 4, ...rest);
};
