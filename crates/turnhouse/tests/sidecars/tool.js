#!/usr/bin/env node
// A v2 sidecar in Node. Its tool says which Node runs it, and why it cannot read a path.
const fs = require("node:fs");

function answer({ method, params }) {
  if (method === "initialize") {
    const tool = { name: "where", description: "Where", input_schema: {}, read_only: true };
    return { protocol_version: 2, capabilities: { tools: [tool] } };
  }
  try {
    return method === "tool.call" ? { content: fs.readFileSync(params.input.path, "utf8") } : null;
  } catch (error) {
    return { content: JSON.stringify([process.execPath, require("global"), error.code]) };
  }
}

let input = "";
process.stdin.setEncoding("latin1").on("data", (chunk) => {
  input += chunk;
  for (let header; (header = /^Content-Length: (\d+)\r\n\r\n/.exec(input)); ) {
    const end = header[0].length + Number(header[1]);
    if (input.length < end) return;
    const request = JSON.parse(input.slice(header[0].length, end));
    input = input.slice(end);
    const body = JSON.stringify({ jsonrpc: "2.0", id: request.id, result: answer(request) });
    process.stdout.write(`Content-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}`);
  }
});
