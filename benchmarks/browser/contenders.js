// Each library as a function of a workload and its operands, which are {data, shape}. It puts them on the GPU and gives
// a job, or else the reason why it cannot. A job's `run` promises the seconds of one run, on a clock in the library's
// own language, and its `result` what the last run gave.
import { attention, chain, CHAIN_PAIRS, LEARNING_RATE, LOSSES, SMALL_PAIRS } from "./programs.js";

const NO_HALVES = "it needs shader-f16";

/** `compute` starts the work, `finish` waits for it, `read` downloads its result and `free` releases that. */
function job({ reads_result }, { compute, finish, read, free, close }) {
  let last;
  return {
    async run() {
      if (last && !reads_result) free(last);
      const start = performance.now();
      last = await compute();
      await (reads_result ? read(last).then((data) => (last = data)) : finish(last));
      return (performance.now() - start) / 1000;
    },
    async result() {
      const data = reads_result ? last : await read(last);
      last = undefined;
      return data;
    },
    close,
  };
}

export async function tensorweft(pyodide) {
  const jobs = pyodide.pyimport("benchmarks.browser.jobs");
  return async ({ name }) => {
    const prepared = await jobs.Job.callPromising(name);
    const call = (method) => () => prepared[method].callPromising();
    return { run: call("run"), result: call("result"), close: call("close") };
  };
}

export async function tfjs() {
  const { tf } = globalThis;
  await tf.setBackend("webgpu");
  tf.env().set("WEBGPU_CPU_FORWARD", false); // or small tensors would never reach the GPU
  const normalize = (x) => {
    const { mean, variance } = tf.moments(x, -1, true);
    return tf.mul(tf.sub(x, mean), tf.rsqrt(tf.add(variance, 1e-5)));
  };
  const o = { ...tf, matmul: tf.matMul, matmulTransposed: (a, b) => tf.matMul(a, b, false, true), normalize, again: (x) => x };
  const ops = {
    matmul: tf.matMul,
    matmul_at: (a, b) => tf.matMul(a, b, true),
    matmul_bt: o.matmulTransposed,
    conv2d: (x, weight) => tf.conv2d(x, weight, 1, "same"),
    attention: (...qkv) => attention(o, ...qkv),
    softmax: tf.softmax,
    layer_norm: (x, weight, bias) => tf.add(tf.mul(normalize(x), weight), bias),
    sum_0: (x) => tf.sum(x, 0),
    sum_1: (x) => tf.sum(x, 1),
    sum: tf.sum,
    add: tf.add,
    chain: (...xs) => chain(o, CHAIN_PAIRS, ...xs),
    sort: (x) => tf.reverse(tf.topk(x, x.size).values),
    cumsum: (x) => tf.cumsum(x, 1),
    small_eager: (...xs) => chain(o, SMALL_PAIRS, ...xs),
  };
  const step = (loss) => (x, labels, ...parameters) => {
    const { value, grads } = tf.valueAndGrads((...each) => loss(o, each, x, labels))(parameters);
    parameters.forEach((each, i) => each.assign(tf.sub(each, tf.mul(grads[i], LEARNING_RATE))));
    return value;
  };
  return async (workload, operands) => {
    const { op, dtype } = workload;
    if (dtype !== "float32") return "it has no float16";
    if (!(op in ops || op in LOSSES)) return "it compiles nothing, and runs no ONNX";
    let xs = operands.map(({ data, shape }) => tf.tensor(data, shape));
    if (op in LOSSES) xs = xs.map((x, i) => (i < 2 ? x : tf.variable(x)));
    if (op === "conv2d") xs = [tf.transpose(xs[0], [0, 2, 3, 1]), tf.transpose(xs[1], [2, 3, 1, 0])]; // as it prefers
    return job(workload, {
      compute: () => tf.tidy(() => (ops[op] ?? step(LOSSES[op]))(...xs)),
      finish() {
        tf.backend().endComputePassEncoder();
        tf.backend().ensureCommandEncoderReady();
        tf.backend().submitQueue();
        return tf.backend().queue.onSubmittedWorkDone();
      },
      read: (y) => (op === "conv2d" ? tf.transpose(y, [0, 3, 1, 2]) : y).data().finally(() => y.dispose()),
      free: tf.dispose,
      close: () => tf.dispose(xs),
    });
  };
}

export async function jaxJs() {
  const jax = await import("@jax-js/jax");
  const { ONNXModel } = await import("@jax-js/onnx");
  const { jit, lax, nn, numpy: np } = jax;
  await jax.init("webgpu");
  jax.defaultDevice("webgpu");
  const o = {
    ...{ add: np.add, mul: np.multiply, sum: np.sum, reshape: np.reshape, transpose: np.transpose, matmul: np.matmul },
    ...{ relu: nn.relu, softmax: nn.softmax, logSoftmax: nn.logSoftmax, again: (x) => x.ref },
    matmulTransposed: (a, b) => np.matmul(a, np.matrixTranspose(b)),
    normalize: (x) => nn.standardize(x, -1, { epsilon: 1e-5 }),
  };
  const ops = {
    matmul: (a, b) => np.matmul(a, b),
    matmul_at: (a, b) => np.matmul(np.transpose(a), b),
    matmul_bt: o.matmulTransposed,
    conv2d: (x, weight) => lax.convGeneralDilated(x, weight, [1, 1], "SAME"),
    attention: (...qkv) => attention(o, ...qkv),
    softmax: (x) => nn.softmax(x),
    layer_norm: (x, weight, bias) => o.normalize(x).mul(weight).add(bias),
    sum_0: (x) => x.sum(0),
    sum_1: (x) => x.sum(1),
    sum: (x) => x.sum(),
    add: (a, b) => a.add(b),
    chain: (...xs) => chain(o, CHAIN_PAIRS, ...xs),
    sort: (x) => np.sort(x),
    cumsum: (x) => np.cumsum(x, 1),
    small_eager: (...xs) => chain(o, SMALL_PAIRS, ...xs),
    small_compiled: (...xs) => chain(o, SMALL_PAIRS, ...xs),
  };
  const kept = (xs) => xs.map((x) => x.ref);
  return async (workload, operands) => {
    const { op, dtype } = workload;
    if (dtype !== "float32" && !jax.getWebGPUDevice().features.has("shader-f16")) return NO_HALVES;
    const narrow = (data) => (data instanceof BigInt64Array ? Int32Array.from(data, Number) : data);
    let xs = operands.map(({ data, shape }) => np.array(narrow(data), { shape }));
    let compute, model;
    if (op in LOSSES) {
      const step = jit((parameters, x, labels) => {
        const [loss, gradients] = jax.valueAndGrad((...all) => LOSSES[op](o, ...all))(kept(parameters), x, labels);
        return [loss, parameters.map((each, i) => each.sub(gradients[i].mul(LEARNING_RATE)))];
      });
      compute = () => {
        const [loss, parameters] = step(xs.slice(2), xs[0].ref, xs[1].ref);
        xs = [xs[0], xs[1], ...parameters];
        return loss;
      };
    } else if (op in ops) {
      const compiled = op === "small_eager" ? ops[op] : jit(ops[op]);
      compute = () => compiled(...kept(xs));
    } else {
      model = new ONNXModel(new Uint8Array(await (await fetch(`built/${op}.onnx`)).arrayBuffer()));
      const compiled = jit(model.run);
      compute = () => Object.values(compiled(Object.fromEntries(operands.map(({ name }, i) => [name, xs[i].ref]))))[0];
    }
    return job(workload, {
      compute,
      finish: (y) => y.blockUntilReady(),
      read: (y) => y.data(),
      free: (y) => y.dispose(),
      close: () => [...xs, model].forEach((each) => each?.dispose()),
    });
  };
}

export async function onnxruntime() {
  const ort = await import("onnxruntime-web");
  ort.env.logLevel = "error";
  const types = { Float16Array: "float16", Float32Array: "float32", Int32Array: "int32", BigInt64Array: "int64" };
  return async (workload, operands) => {
    const { graph, dtype, reads_result, shapes } = workload;
    if (!graph) return "it has no such op on the GPU, no eager ops and no training";
    if (dtype !== "float32" && !(await navigator.gpu.requestAdapter()).features.has("shader-f16")) return NO_HALVES;
    const preferredOutputLocation = reads_result ? "cpu" : "gpu-buffer";
    const options = { executionProviders: ["webgpu"], preferredOutputLocation };
    const session = await ort.InferenceSession.create(`built/${graph}`, options);
    const [device, buffers] = [await ort.env.webgpu.device, []];
    const tensor = ({ data, shape }) => {
      if (!shapes.length) return new ort.Tensor(types[data.constructor.name], data, shape); // a model's input
      const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
      buffers.push(device.createBuffer({ size: Math.ceil(data.byteLength / 16) * 16, usage }));
      device.queue.writeBuffer(buffers.at(-1), 0, data);
      return ort.Tensor.fromGpuBuffer(buffers.at(-1), { dataType: dtype, dims: shape });
    };
    const feeds = Object.fromEntries(operands.map((each) => [each.name, tensor(each)]));
    return job(workload, {
      compute: async () => (await session.run(feeds))[session.outputNames[0]],
      finish: () => device.queue.onSubmittedWorkDone(),
      read: (y) => y.getData(true),
      free: (y) => y.dispose(),
      close: () => session.release().then(() => buffers.forEach((each) => each.destroy())),
    });
  };
}
