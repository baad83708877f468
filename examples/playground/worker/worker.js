// The worker that holds Python. page/interpreter.js is the other end of its messages.

import { Tokenizer } from "@huggingface/tokenizers";
import bertSource from "../../networks/bert.py";
import generationSource from "../../networks/generation.py";
import gpt2Source from "../../networks/gpt2.py";
import llamaSource from "../../networks/llama.py";
import playgroundSource from "./playground.py";
import runnerSource from "./runner.py";
import terminalSource from "./terminal.py";
import tracebacksSource from "./tracebacks.py";
import { Outbox } from "./outbox.js";

const MODULES = "/playground";
const SOURCES = {
  "networks/bert.py": bertSource,
  "networks/generation.py": generationSource,
  "networks/gpt2.py": gpt2Source,
  "networks/llama.py": llamaSource,
  "playground.py": playgroundSource,
  "runner.py": runnerSource,
  "terminal.py": terminalSource,
  "tracebacks.py": tracebacksSource,
};

const outbox = new Outbox();
const questions = new Map();
let questionCount = 0;
let pyodide;
let runner;
let shownBackend;

function ask(call) {
  return new Promise((resolve) => {
    questions.set(++questionCount, resolve);
    outbox.call({ ...call, question: questionCount });
  });
}

/** What Python imports as `_page`. Values cross as arrays that `to_js` has converted. */
const page = {
  tell: (figure, method, values) => outbox.call({ figure, method, values }),
  ask: (figure, method) => ask({ figure, method, values: [] }),
  print: (stream, text) => outbox.print(stream, text),
  readLine: (isSecret) => ask({ method: "readLine", values: [isSecret] }),
  markLine: (line) => outbox.call({ method: "markLine", values: [line] }),
  showBackend(name) {
    if (name !== shownBackend) outbox.call({ method: "showBackend", values: [name] });
    shownBackend = name;
  },
  frame: () => new Promise((resolve) => requestAnimationFrame(resolve)),
  tokenizer: (...files) => new Tokenizer(...files.map((text) => JSON.parse(text))),
};

function writer(stream) {
  const decoder = new TextDecoder();
  return {
    write(bytes) {
      outbox.print(stream, decoder.decode(bytes, { stream: true }));
      return bytes.length;
    },
  };
}

/** Pyodide waits for ever if it cannot load its WebAssembly, so try that first. The browser caches the download. */
async function checkWebAssembly(url) {
  try {
    await WebAssembly.compileStreaming(fetch(url));
  } catch (error) {
    throw new Error(`${url} could not be loaded (${error.message}).`);
  }
}

/** Pyodide only logs a package that fails to load. */
async function install(packages) {
  const problems = [];
  await pyodide.loadPackage(packages, { messageCallback() {}, errorCallback: (text) => problems.push(text) });
  if (problems.length) throw new Error(problems.join(" "));
}

const handlers = {
  async start({ wheel, hub }) {
    postMessage({ type: "loading", text: "Loading Python…" });
    await checkWebAssembly("pyodide/pyodide.asm.wasm");
    const { loadPyodide } = await import(new URL("pyodide/pyodide.mjs", location.href).href);
    pyodide = await loadPyodide();

    postMessage({ type: "loading", text: "Loading NumPy and tensorweft…" });
    await install(["numpy", "micropip", new URL(wheel, location.href).href]);
    pyodide.setStdin({ stdin: () => null });
    pyodide.setStdout(writer("stdout"));
    pyodide.setStderr(writer("stderr"));
    pyodide.registerJsModule("_page", { ...page, hub: new URL(hub, location.href).href });
    pyodide.FS.mkdirTree(`${MODULES}/networks`);
    for (const [name, source] of Object.entries(SOURCES)) pyodide.FS.writeFile(`${MODULES}/${name}`, source);
    pyodide.runPython(`import sys; sys.path.append("${MODULES}")`);
    runner = pyodide.pyimport("runner");

    postMessage({ type: "loading", text: "Looking for a GPU…" });
    postMessage({ type: "ready", backends: JSON.parse(await runner.find_backends()) });
  },

  async run({ name, code, backend }) {
    shownBackend = null;
    const outcome = await runner.run(`${name}.py`, code, backend ?? undefined);
    questions.clear();
    outbox.flush();
    postMessage({ type: "ended", outcome });
  },

  cancel: () => runner.cancel(),

  answer({ question, value }) {
    questions.get(question)?.(value);
    questions.delete(question);
  },
};

function fail(error) {
  outbox.flush();
  postMessage({ type: "failed", reason: String(error?.message ?? error) });
}

onmessage = async ({ data }) => {
  try {
    await handlers[data.type](data);
  } catch (error) {
    fail(error);
  }
};

/** An error in a program's callback is printed. Left alone, it would count as a crash, or go unseen. */
function reportCallback(event) {
  if (!runner || !((event.error ?? event.reason) instanceof pyodide.ffi.PythonError)) return;
  event.preventDefault();
  runner.report_callback();
}

addEventListener("error", reportCallback);
addEventListener("unhandledrejection", reportCallback);

// When the interpreter dies inside a task, the promise of that task never settles.
onunhandledrejection = ({ reason }) => {
  if (reason?.pyodide_fatal_error || reason?.name === "Exit") fail(reason);
};
