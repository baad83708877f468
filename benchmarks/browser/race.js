// Starting tensorweft, and timing it beside its peers.
import { loadPyodide } from "./pyodide/pyodide.mjs";
import * as contenders from "./contenders.js";

export let pyodide;
let libraries;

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

const random = (length) => Float32Array.from({ length }, Math.random);

/** Native onnxruntime has answered for this input. A sum near 0 has an error far above its own size. */
async function model(name, Type) {
  const { input, want } = await (await fetch(`built/${name}.json`)).json();
  return { operands: [Type.from(input)], length: want.length, element: (i) => want[i], floor: 1 };
}

/** A job's operands, and the value of one element of its result, in float64. */
const PROBLEMS = {
  matmul(size) {
    const [a, b] = [random(size * size), random(size * size)];
    const row = (i) => a.subarray(i - (i % size), i - (i % size) + size);
    const element = (i) => row(i).reduce((sum, x, k) => sum + x * b[k * size + (i % size)], 0);
    return { operands: [a, b, size], length: size * size, element };
  },
  chain(ops, length = 256) {
    const [a, b, c] = [random(length), random(length).map((x) => 0.99 + x / 50), random(length)];
    const element = (i) => Array.from({ length: ops / 2 }).reduce((x) => x * b[i] + c[i], a[i]);
    return { operands: [a, b, c, ops / 2], length, element };
  },
  /** Calls of a function of 100 ops, each on the result of the last. */
  jittedChain(calls) {
    const problem = PROBLEMS.chain(100 * calls);
    return { ...problem, operands: [...problem.operands.slice(0, 3), 50, calls] };
  },
  /** Each run is one more step, and gives its loss. In place of a formula, the libraries must agree with each other. */
  jittedStep(batch) {
    const labels = Int32Array.from({ length: batch }, (_, i) => i % 10);
    const weights = (length) => random(length).map((x) => (x - 0.5) / 4);
    const losses = [];
    const element = (_, run, got) => (losses[run] ??= got);
    return { operands: [random(batch * 64), labels, weights(64 * 128), weights(128 * 10)], length: 1, element };
  },
  minilm: () => model("minilm", Int32Array),
  minilmOnnx: () => model("minilm", Int32Array),
  resnet: () => model("resnet", Float32Array),
};

function check(library, got, { length, element, floor = 0 }, run) {
  if (got.length !== length) throw new Error(`${library} gave ${got.length} elements, not ${length}`);
  for (let i = length - 1; i >= 0; i -= Math.floor(length / 1021) + 1) {
    const want = element(i, run, got[i]);
    const error = Math.abs(got[i] - want) / Math.max(Math.abs(want), floor);
    if (!(error < 1e-4)) throw new Error(`${library} gave ${got[i]}, not ${want}`);
  }
}

/** Each library's seconds in each round. They take turns, after `warmups` checked runs each. */
export async function race(job, size, warmups, rounds) {
  libraries ??= {
    tensorweft: await contenders.tensorweft(pyodide),
    tfjs: await contenders.tfjs(),
    "jax-js": await contenders.jaxJs(),
    "onnxruntime-web": await contenders.onnxruntime(),
  };
  const problem = await PROBLEMS[job](size);
  const runners = [];
  for (const [library, jobs] of Object.entries(libraries).filter(([, jobs]) => job in jobs)) {
    const run = await jobs[job](...problem.operands);
    for (let i = 0; i < warmups; i++) check(library, (await run()).result, problem, i);
    runners.push({ library, run, seconds: [] });
  }
  for (let round = 0; round < rounds; round++) {
    // Browsers clean up after a job while the next one runs, so each library follows each other one in turn.
    for (const { run, seconds } of round % 2 ? runners : [runners[0], ...runners.slice(1).reverse()]) {
      seconds.push((await run()).seconds);
    }
  }
  return Object.fromEntries(runners.map(({ library, seconds }) => [library, seconds]));
}
