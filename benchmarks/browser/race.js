// Starting tensorweft, and timing it beside its peers.
import { loadPyodide } from "./pyodide/pyodide.mjs";
import * as contenders from "./contenders.js";

const TYPES = { float16: globalThis.Float16Array, float32: Float32Array, int32: Int32Array, int64: BigInt64Array };

export let pyodide;
let libraries;
let jobs = {};

/** Gives the seconds that the import and `ready()` take, with NumPy loaded and the wheel installed. */
export async function start(wheel) {
  pyodide = await loadPyodide({ packages: ["micropip"], env: { TENSORWEFT_BACKEND: "webgpu" } });
  await pyodide.pyimport("micropip").install(new URL(`built/${wheel}`, location).href);
  pyodide.runPython("import numpy");
  const before = performance.now();
  await pyodide.runPythonAsync("import tensorweft as tw; await tw.ready()");
  const seconds = (performance.now() - before) / 1000;
  pyodide.unpackArchive(await (await fetch("built/benchmarks.zip")).arrayBuffer(), "zip");
  pyodide.runPython("import importlib; importlib.invalidate_caches(); tw.set_fallback('raise')");
  return seconds;
}

export async function operandsOf({ operands }) {
  const bytes = (file) => fetch(`built/${file}`).then((response) => response.arrayBuffer());
  return Promise.all(operands.map(async (each) => ({ ...each, data: new TYPES[each.dtype](await bytes(each.file)) })));
}

/** Set a library up, run it repeatedly, and post its result. Returns the reason if it cannot run the workload. */
export async function enter(library, workload, runs) {
  libraries ??= {
    tensorweft: await contenders.tensorweft(pyodide),
    "TensorFlow.js": await contenders.tfjs(),
    "jax-js": await contenders.jaxJs(),
    "onnxruntime-web": await contenders.onnxruntime(),
  };
  const job = await libraries[library](workload, await operandsOf(workload));
  if (typeof job === "string") return job;
  jobs[library] = job;
  for (let i = 0; i < runs; i++) await job.run();
  await fetch("result", { method: "POST", body: Float32Array.from(await job.result()) });
}

/** Add the yardsticks of a workload, and give their names. */
export async function enterYardsticks(name, written) {
  const found = await pyodide.pyimport("benchmarks.browser.jobs").yardsticks_of.callPromising(name, written);
  for (const each of found) jobs[each] = { run: () => found.get(each).callPromising(), close: () => found.pop(each) };
  return [...found];
}

/** Time each library in the given number of rounds, and return the seconds. */
export async function race(names, rounds) {
  const seconds = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    // Browsers clean up after a job while the next one runs, so each library follows each other one in turn.
    for (const name of round % 2 ? [names[0], ...names.slice(1).reverse()] : names) {
      seconds[name].push(await jobs[name].run());
    }
  }
  return seconds;
}

export async function finish() {
  for (const job of Object.values(jobs)) await job.close();
  jobs = {};
}
