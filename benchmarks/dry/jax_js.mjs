// jax-js's side of the jobs, on Dawn. It appends the marks that peers.py describes to the dry GPU's log.
import { appendFileSync } from "node:fs";
import "core-js/actual/iterator/index.js"; // jax-js uses iterator helpers, which Node.js has from 22 on
import { create, globals } from "webgpu";

Object.assign(globalThis, globals);
const gpu = create([]);
Object.defineProperty(globalThis, "navigator", { value: { gpu, userAgent: "Node.js" }, configurable: true });

const { defaultDevice, getWebGPUDevice, grad, init, jit, lax, nn, numpy: np } = await import("@jax-js/jax");
await init("webgpu");
defaultDevice("webgpu");

const ones = (...shape) => np.array(new Float32Array(shape.reduce((a, b) => a * b)).fill(1), { shape });
const halves = (...shape) => ones(...shape).astype(np.float16);
const heads = (size, queries = 2048) => [ones(1, queries, 16, size), ones(1, 2048, 16, size), ones(1, 2048, 16, size)];
const causal = (q, k, v) => nn.dotProductAttention(q, k, v, { isCausal: true });
const gradient = (f) => (...xs) => grad((all) => np.square(f(...all)).sum())(xs);
const convolution = (x, weight, stride, padding, options) =>
  lax.convGeneralDilated(x, weight, [stride, stride], padding, options);

const JOBS = {
  "add": () => [(a, b) => a.add(b), ones(2 ** 24), ones(2 ** 24)],
  "add float16": () => [(a, b) => a.add(b), halves(2 ** 24), halves(2 ** 24)],
  "gelu": () => [(x) => nn.gelu(x, { approximate: false }), ones(2 ** 24)],
  "transpose": () => [(x) => np.transpose(x.ref).add(x), ones(4096, 4096)],
  "sum": () => [(x) => x.sum(), ones(2 ** 24)],
  "softmax": () => [(x) => nn.softmax(x), ones(4096, 4096)],
  "layer norm": () => [(x, w, b) => nn.standardize(x).mul(w).add(b), ones(4096, 1024), ones(1024), ones(1024)],
  "matmul": () => [(a, b) => np.matmul(a, b), ones(4096, 4096), ones(4096, 4096)],
  "matmul float16": () => [(a, b) => np.matmul(a, b), halves(4096, 4096), halves(4096, 4096)],
  "matrix-vector": () => [(x, w) => np.matmul(x, np.transpose(w)), ones(1, 4096), ones(4096, 4096)],
  "conv": () => [(x, w) => convolution(x, w, 1, "SAME"), ones(8, 128, 56, 56), ones(128, 128, 3, 3)],
  "depthwise conv": () => [
    (x, w) => convolution(x, w, 1, "SAME", { featureGroupCount: 128 }),
    ones(8, 128, 56, 56),
    ones(128, 1, 3, 3),
  ],
  "conv gradient": () => [gradient((x, w) => convolution(x, w, 2, "VALID")), ones(8, 128, 56, 56), ones(128, 128, 3, 3)],
  "attention": () => [causal, ...heads(64)],
  "attention decode": () => [(q, k, v) => nn.dotProductAttention(q, k, v), ...heads(128, 1)],
  "attention gradient": () => [gradient(causal), ...heads(64)],
  "top 40 of 151,936": () => [(x) => lax.topK(x, 40), ones(1, 151936)],
  "sort of 2^22": () => [(x) => np.sort(x), ones(2 ** 22)],
  "cumsum of 2^24": () => [(x) => np.cumsum(x), ones(2 ** 24)],
  "FFT of 1024 rows of 4096": () => [(real, imag) => np.fft.fft({ real, imag }), ones(1024, 4096), ones(1024, 4096)],
  "Cholesky of 2048": () => [(x) => np.linalg.cholesky(x), ones(2048, 2048)],
  "solve of 2048, for 8 vectors": () => [(a, b) => np.linalg.solve(a, b), ones(2048, 2048), ones(2048, 8)],
};

const mark = (event) => appendFileSync(process.env.DRY_GPU_LOG, `${JSON.stringify(event)}\n`);

async function run(compiled, operands) {
  const results = compiled(...operands.map((x) => x.ref));
  for (const y of results instanceof np.Array ? [results] : Object.values(results)) (await y.blockUntilReady()).dispose();
  await getWebGPUDevice().queue.onSubmittedWorkDone();
}

for (const name of process.argv.slice(2).filter((each) => each in JOBS)) {
  const [f, ...operands] = JOBS[name]();
  try {
    const compiled = name.startsWith("solve") ? f : jit(f); // its jit refuses a solve
    await run(compiled, operands);
    mark({ begin: name });
    await run(compiled, operands);
    mark({ end: name });
  } catch (error) {
    console.error(`jax-js fails in ${name}: ${error.message}`);
  }
  operands.forEach((x) => x.dispose());
}
process.exit(0);
