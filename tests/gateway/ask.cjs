// node ask.cjs URL FORMAT REQUESTS: puts each request to an official client, and prints what reached the caller.
const { OpenAI } = require("openai");
const { Anthropic } = require("@anthropic-ai/sdk");

const [url, format, text] = process.argv.slice(2);
const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey: "a-dummy-key" });
const { endpoint, whole, piece } = {
  chat: {
    endpoint: openai.chat.completions,
    whole: (answer) => answer.choices[0].message.content,
    piece: (event) => event.choices[0]?.delta.content,
  },
  responses: {
    endpoint: openai.responses,
    whole: (answer) => answer.output_text,
    piece: (event) => event.type === "response.output_text.delta" && event.delta,
  },
  messages: {
    endpoint: new Anthropic({ baseURL: url, apiKey: "a-dummy-key" }).messages,
    whole: (answer) => answer.content[0].text,
    piece: (event) => event.type === "content_block_delta" && event.delta.text,
  },
}[format];

async function ask(request) {
  const heard = { text: "", error: null };
  try {
    const answer = await endpoint.create(request);
    if (!request.stream) heard.text = whole(answer);
    else for await (const event of answer) heard.text += piece(event) || "";
  } catch (error) {
    heard.error = error.constructor.name;
  }
  return heard;
}

(async () => {
  const heard = [];
  for (const request of JSON.parse(text)) heard.push(await ask(request));
  console.log(JSON.stringify(heard));
})();
