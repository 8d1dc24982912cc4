// Preloaded into peers that listen on every interface, to keep them on loopback.
const { Server } = require("node:net");

const { listen } = Server.prototype;
Server.prototype.listen = function (port, ...rest) {
  if (!/^\d+$/.test(String(port))) {
    return listen.call(this, port, ...rest);
  }
  // Naming a host makes Node look it up first, and callers read the address at once.
  const dns = require("node:dns");
  const { lookup } = dns;
  dns.lookup = (address, ...args) => args.at(-1)(null, [{ address, family: 4 }]);
  try {
    return listen.call(this, Number(port), "127.0.0.1", ...rest.filter((it) => typeof it === "function"));
  } finally {
    dns.lookup = lookup;
  }
};
