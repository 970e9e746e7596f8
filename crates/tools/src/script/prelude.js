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
        call.fail(error.message);
      }
    }
  };

  const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);

  const callTool = (name, input = {}, options = {}) =>
    new Promise((resolve, reject) => {
      // A copy, since the script may change its object while the call is queued.
      const request = { name, input: JSON.parse(JSON.stringify(input)) };
      request.timeout_ms = options.timeout_ms ?? (name === "shell" ? input?.timeout_ms : undefined);
      // Made now, so that it has the line of the call.
      const error = new Error();
      const fail = (message) => reject(Object.assign(error, { message }));
      queued.push({ request, resolve, fail });
      sendQueued();
    });

  // JSON would give each of these as {}, or refuse it.
  const readable = (_, value) => {
    if (value instanceof Map) return Object.fromEntries(value);
    if (value instanceof Set) return [...value];
    return value instanceof Error || typeof value === "bigint" ? String(value) : value;
  };

  const shown = (value) => {
    const isText = typeof value !== "object" || value instanceof Error;
    return String(isText ? value : JSON.stringify(value, readable)).toWellFormed();
  };

  const described = (error) => {
    // With no memory left to make an error in, QuickJS throws null.
    if (error === null) return "it threw null, or ran out of memory";
    try {
      const line = /\bsource:(\d+)/.exec(error?.stack)?.[1];
      return shown(error) + (line ? ` (line ${line})` : "");
    } catch {
      return "it threw something that cannot be shown, or ran out of memory";
    }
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
        end(described(error), true, 0);
      }
    },
    settle: (id, text, isError) => {
      const call = inFlight.get(id);
      inFlight.delete(id);
      isError ? call.fail(text) : call.resolve(text);
      sendQueued();
    },
  };
};
