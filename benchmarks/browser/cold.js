// From an empty cache to a first result, as each library's users would write it. Each gives the result, and the moment
// from which the rest of its start is timed: for us, when Pyodide has loaded.

const script = (src) =>
  new Promise((onload) => document.head.append(Object.assign(document.createElement("script"), { src, onload })));

const PYTHON = {
  add: "(tw.array([1.0, 2.0]) + 1).numpy()",
  minilm: `
from pyodide.http import pyfetch
from examples.networks import bert
config = await (await pyfetch(f"{built}minilm/config.json")).json()
model = bert.load(config, await tw.load_async(f"{built}minilm/model.safetensors"))
model(tw.array([ids]), tw.array([len(ids)])).numpy().ravel()`,
};

export const STARTS = {
  async tensorweft(job, ids, wheel) {
    const { loadPyodide } = await import("./pyodide/pyodide.mjs");
    const pyodide = await loadPyodide({ env: { TENSORWEFT_BACKEND: "webgpu" } });
    const [from, built] = [performance.now(), new URL("built/", location).href];
    await pyodide.loadPackage(["numpy", built + wheel]);
    if (job === "minilm") pyodide.unpackArchive(await (await fetch("built/networks.zip")).arrayBuffer(), "zip");
    const code = `import tensorweft as tw\nawait tw.ready()\n${PYTHON[job]}`;
    const result = await pyodide.runPythonAsync(code, { globals: pyodide.toPy({ built, ids }) });
    return [result.toJs(), from];
  },
  async "TensorFlow.js"() {
    await script("node_modules/@tensorflow/tfjs-core/dist/tf-core.es2017.min.js");
    await script("node_modules/@tensorflow/tfjs-backend-webgpu/dist/tf-backend-webgpu.es2017.min.js");
    await tf.setBackend("webgpu");
    tf.env().set("WEBGPU_CPU_FORWARD", false);
    return [await tf.add(tf.tensor([1, 2]), 1).data(), 0];
  },
  async "jax-js"() {
    const { init, defaultDevice, numpy } = await import("./node_modules/@jax-js/jax/dist/index.js");
    await init("webgpu");
    defaultDevice("webgpu");
    return [await numpy.array([1, 2]).add(1).data(), 0];
  },
  async "onnxruntime-web"(job, ids) {
    const ort = await import("./node_modules/onnxruntime-web/dist/ort.webgpu.bundle.min.mjs");
    ort.env.logLevel = "error";
    const session = await ort.InferenceSession.create(`built/${job}.onnx`, { executionProviders: ["webgpu"] });
    const row = (each) => new ort.Tensor("int64", BigInt64Array.from(ids, each), [1, ids.length]);
    const feeds =
      job === "add"
        ? { x0: new ort.Tensor(Float32Array.of(1, 2)), x1: new ort.Tensor(Float32Array.of(1, 1)) }
        : { input_ids: row(BigInt), attention_mask: row(() => 1n), token_type_ids: row(() => 0n) };
    return [(await session.run(feeds))[session.outputNames[0]].data, 0];
  },
};

/** The seconds in all, those after the moment above, and the bytes downloaded. It posts the result. */
export async function measure(library, ...options) {
  const start = performance.now();
  const [result, from] = await STARTS[library](...options);
  const end = performance.now();
  const bytes = performance.getEntriesByType("resource").reduce((sum, each) => sum + each.encodedBodySize, 0);
  await fetch("result", { method: "POST", body: Float32Array.from(result) });
  return [(end - start) / 1000, (end - Math.max(from, start)) / 1000, bytes];
}
