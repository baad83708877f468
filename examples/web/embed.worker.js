// The other end of embed.js. It holds Python, the model and the tokenizer, and answers one message at a time.

const PROGRAM = `
import json

import bert
from pyodide.ffi import to_js

import tensorweft as tw


async def start(backend, config, weights, progress):
    global model
    if backend:
        tw.set_backend(backend)
    await tw.ready()
    model = bert.load(json.loads(config), await tw.load_async(weights, progress=progress))
    return tw.zeros(0).device.description


async def embed(sentences):
    return to_js(list(await bert.embed(model, sentences.to_py()).read()))
`;

let python;
let tokenizer;

async function download(url) {
  const response = await fetch(url).catch((error) => ({ status: error.message }));
  if (!response.ok) throw new Error(`${url} could not be loaded (${response.status}).`);
  return response;
}

const text = async (url) => (await download(url)).text();
const folder = (url) => url.replace(/\/?$/, "/");

const methods = {
  async start({ backend, model, pyodide, tokenizers, wheel, network }) {
    const [{ loadPyodide }, { Tokenizer }, source, config, ...vocabulary] = await Promise.all([
      import(`${folder(pyodide)}pyodide.mjs`),
      import(tokenizers),
      text(network),
      ...["config", "tokenizer", "tokenizer_config"].map((name) => text(`${folder(model)}${name}.json`)),
    ]);
    tokenizer = new Tokenizer(...vocabulary.map((each) => JSON.parse(each)));
    const archive = await (await download(wheel)).arrayBuffer();
    python = await loadPyodide({ packages: ["numpy"] });
    python.unpackArchive(archive, "wheel");
    python.FS.writeFile("bert.py", source);
    python.runPython(PROGRAM);
    const progress = (...progress) => postMessage({ progress });
    return python.globals.get("start")(backend, config, `${folder(model)}model.safetensors`, progress);
  },

  embed: (texts) => python.globals.get("embed")(texts.map((each) => tokenizer.encode(each).ids)),
};

let queue = Promise.resolve();

onmessage = ({ data: { id, method, argument } }) => {
  queue = queue
    .then(() => methods[method](argument))
    .then(
      (result) => postMessage({ id, result }),
      (error) => postMessage({ id, error: String(error?.message ?? error) }),
    );
};
