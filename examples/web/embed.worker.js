// The other end of embed.js. It holds Python, the model and the tokenizer, and answers one message at a time.

const PROGRAM = `
import asyncio
import json

import bert
from pyodide.ffi import to_js

import tensorweft as tw


async def start(backend, folder, options, progress):
    global model
    if backend:
        tw.set_backend(backend)
    await tw.ready()
    options = json.loads(options)
    # The weights come first. If their long download broke off after the rest, old ones would lie beside new files.
    weights = await tw.load_async(f"{folder}model.safetensors", progress=progress, **options)
    names = ("config", "tokenizer", "tokenizer_config")
    config, *vocabulary = await asyncio.gather(*(tw.io.download(f"{folder}{name}.json", **options) for name in names))
    model = bert.load(json.loads(config), weights)
    return to_js([tw.zeros(0).device.description, *(each.decode("utf-8-sig") for each in vocabulary)])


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

const folder = (url) => url.replace(/\/?$/, "/");

/** The message of a Python error, without the traceback before it. */
function describe(error) {
  const text = String(error?.message ?? error);
  return text.slice(text.lastIndexOf(`\n${error?.type}: `) + 1).trim();
}

const methods = {
  async start({ backend, token, timeout, model, pyodide, tokenizers, wheel, network }) {
    const [{ loadPyodide }, { Tokenizer }, source, archive] = await Promise.all([
      import(`${folder(pyodide)}pyodide.mjs`),
      import(tokenizers),
      download(network).then((response) => response.text()),
      download(wheel).then((response) => response.arrayBuffer()),
    ]);
    python = await loadPyodide({ packages: ["numpy"] });
    python.unpackArchive(archive, "wheel");
    python.FS.writeFile("bert.py", source);
    python.runPython(PROGRAM);
    const progress = (...progress) => postMessage({ progress });
    const options = JSON.stringify({ token, timeout });
    const [description, ...vocabulary] = await python.globals.get("start")(backend, folder(model), options, progress);
    tokenizer = new Tokenizer(...vocabulary.map((each) => JSON.parse(each)));
    return description;
  },

  embed: (texts) => python.globals.get("embed")(texts.map((each) => tokenizer.encode(each).ids)),
};

let queue = Promise.resolve();

onmessage = ({ data: { id, method, argument } }) => {
  queue = queue
    .then(() => methods[method](argument))
    .then(
      (result) => postMessage({ id, result }),
      (error) => postMessage({ id, error: describe(error) }),
    );
};
