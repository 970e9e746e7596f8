// Sets up a script's globals, and gives the runner its two ways in.
(names, maxInFlight, send, log, end) => {
  const queued = [];
  const inFlight = new Map();
  let nextId = 0;

  const sendQueued = () => {
    while (queued.length > 0 && inFlight.size < maxInFlight) {
      const call = queued.shift();
      try {
        send(JSON.stringify({ id: nextId, ...call.request }, wellFormed));
        inFlight.set(nextId++, call);
      } catch (error) {
        call.reject(error);
      }
    }
  };

  const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);

  const callTool = (name, input = {}, options = {}) =>
    new Promise((resolve, reject) => {
      // A copy, since the script may change its object while the call is queued.
      const request = { name, input: JSON.parse(JSON.stringify(input)) };
      request.timeout_ms = options.timeout_ms ?? input?.timeout_ms;
      queued.push({ request, resolve, reject });
      sendQueued();
    });

  const shown = (value) => {
    const isText = typeof value !== "object" || value instanceof Error;
    return String(isText ? value : JSON.stringify(value)).toWellFormed();
  };

  const described = (error) => {
    const line = /script:(\d+)/.exec(error?.stack)?.[1];
    return shown(error) + (line ? ` (line ${line})` : "");
  };

  const offered = Object.fromEntries(names.map((name) => [name, callTool.bind(null, name)]));
  // A name that is not on offer goes to the host too, which says what is.
  globalThis.tools = new Proxy(offered, {
    get: (_, name) => {
      const isProbed = typeof name !== "string" || name === "then" || name === "toJSON";
      return offered[name] ?? (isProbed ? undefined : callTool.bind(null, name));
    },
  });
  const print = (...values) => log(values.map(shown).join(" "));
  globalThis.console = { log: print, info: print, warn: print, error: print, debug: print };

  return {
    run: async (compile) => {
      try {
        const value = await compile()();
        end(value === undefined ? "" : shown(value), false, inFlight.size + queued.length);
      } catch (error) {
        // With no memory left to make an error in, QuickJS throws null.
        end(error === null ? "out of memory" : described(error), true, 0);
      }
    },
    settle: (id, text, isError) => {
      const call = inFlight.get(id);
      inFlight.delete(id);
      isError ? call.reject(new Error(text)) : call.resolve(text);
      sendQueued();
    },
  };
};
