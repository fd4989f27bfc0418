// Usage: node ollama.js HOST MODEL. Prints what the client made of the lists and of a tool loop.
import { Ollama } from "ollama";

const [host, model] = process.argv.slice(2);
const client = new Ollama({ host });
const messages = [{ role: "user", content: "Weather?" }];
const parameters = { type: "object", properties: { city: { type: "string" } } };
const tools = [{ type: "function", function: { name: "weather", parameters } }];
const seen = { thinking: "", text: "" };

for await (const { message } of await client.chat({ model, messages, tools, stream: true })) {
  seen.thinking += message.thinking ?? "";
  if (message.tool_calls) {
    seen.asked = message.tool_calls[0].function.arguments;
    messages.push(message, { role: "tool", tool_name: "weather", content: "21 degrees" });
  }
}
for await (const { message } of await client.chat({ model, messages, tools, stream: true })) {
  seen.text += message.content;
}

const properties = { city: { enum: ["Paris"] } };
const format = { type: "object", properties, required: ["city"], additionalProperties: false };
seen.parsed = JSON.parse((await client.generate({ model, prompt: "Where?", format })).response);
seen.listed = (await client.list()).models.map((entry) => entry.model);
seen.loaded = (await client.ps()).models.map((entry) => entry.name);
seen.capabilities = (await client.show({ model })).capabilities;
seen.refusal = await client
  .show({ model: "absent" })
  .catch((error) => [error.status_code, error.message.includes("not found")]);
console.log(JSON.stringify(seen));
