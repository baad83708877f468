// The other end of embed.js. It holds Python, the model and the tokenizer, and answers one message at a time.

const PROGRAM = `
import json

import bert
from pyodide.ffi import to_js

import tensorweft as tw
from tensorweft.io._downloads import cache_transaction


async def start(backend, folder, options, progress):
    global model
    if backend:
        tw.set_backend(backend)
    await tw.ready()
    options = json.loads(options)
    async with cache_transaction():  # the browser's copies are replaced all together, or not at all
        weights = await tw.load_async(f"{folder}model.safetensors", progress=progress, **options)
        names = ("config", "tokenizer", "tokenizer_config")
        config, *vocabulary = [await tw.io.download(f"{folder}{name}.json", **options) for name in names]
    model = bert.load(json.loads(config), weights)
    return to_js([tw.zeros(0).device.description, *(each.decode("utf-8-sig") for each in vocabulary)])


async def embed(sentences):
    return to_js(list(await bert.embed(model, sentences.to_py()).read()))
`;

let python;
let tokenizer;

async function download(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(response.status);
  return response.blob();
}

/** What `load(url)` promises, within a time: a host may hang, and Pyodide waits for ever if its WebAssembly fails. */
function within(seconds, url, load) {
  return new Promise((resolve, reject) => {
    const fail = (problem) => reject(new Error(`${url} ${problem}.`));
    const remedy = "Check the connection and the address";
    if (Number.isFinite(seconds)) {
      setTimeout(fail, 1000 * seconds, `did not load within ${seconds} s. ${remedy}, or raise startTimeout`);
    }
    load(url).then(resolve, (error) => fail(`could not be loaded (${error.message}). ${remedy}`));
  });
}

async function startPython(url) {
  const { loadPyodide } = await import(`${url}pyodide.mjs`);
  return loadPyodide({ packages: ["numpy"] });
}

const folder = (url) => url.replace(/\/?$/, "/");

/** The message of a Python error, without the traceback before it. */
function describe(error) {
  const text = String(error?.message ?? error);
  return text.slice(text.lastIndexOf(`\n${error?.type}: `) + 1).trim();
}

const methods = {
  async start({ backend, token, timeout, startTimeout, model, pyodide, tokenizers, wheel, network }) {
    const [{ Tokenizer }, source, archive] = await Promise.all([
      within(startTimeout, tokenizers, (url) => import(url)),
      within(startTimeout, network, download),
      within(startTimeout, wheel, download),
    ]);
    python = await within(startTimeout, folder(pyodide), startPython);
    python.unpackArchive(await archive.arrayBuffer(), "wheel");
    python.FS.writeFile("bert.py", await source.text());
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
