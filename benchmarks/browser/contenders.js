// Each library as an object of jobs. A job takes its operands as Float32Arrays and puts them on the GPU; a model's
// input stays on the host. It gives a function that promises {result, seconds}: the time, on a clock in the library's
// own language, from the first op until the whole result is on the host.

const timed = (compute) => async () => {
  const start = performance.now();
  const result = await compute();
  return { result, seconds: (performance.now() - start) / 1000 };
};

export async function tensorweft(pyodide) {
  const jobs = pyodide.pyimport("benchmarks.browser.jobs");
  const wrap = (name) => async (...operands) => {
    const job = await jobs[name].callPromising(...operands);
    return () => job.callPromising();
  };
  return {
    matmul: wrap("matmul"),
    chain: wrap("chain"),
    jittedChain: wrap("jitted_chain"),
    jittedStep: wrap("jitted_step"),
    minilm: wrap("minilm"),
    minilmOnnx: wrap("minilm_onnx"),
    resnet: wrap("resnet18"),
  };
}

export async function tfjs() {
  const { tf } = globalThis;
  await tf.setBackend("webgpu");
  tf.env().set("WEBGPU_CPU_FORWARD", false); // or small tensors would never reach the GPU
  const read = async (compute) => {
    const result = tf.tidy(compute);
    const data = await result.data();
    result.dispose();
    return data;
  };
  return {
    matmul(a, b, size) {
      const [x, y] = [a, b].map((data) => tf.tensor(data, [size, size]));
      return timed(() => read(() => tf.matMul(x, y)));
    },
    chain(a, b, c, pairs) {
      const [start, factor, term] = [a, b, c].map((data) => tf.tensor(data));
      const compute = () => {
        let x = start;
        for (let i = 0; i < pairs; i++) x = tf.add(tf.mul(x, factor), term);
        return x;
      };
      return timed(() => read(compute));
    },
  };
}

export async function jaxJs() {
  const library = await import("./node_modules/@jax-js/jax/dist/index.js");
  const { init, defaultDevice, jit, nn, numpy: np, valueAndGrad } = library;
  await init("webgpu");
  defaultDevice("webgpu");
  return {
    matmul(a, b, size) {
      const [x, y] = [a, b].map((data) => np.array(data, { shape: [size, size] }));
      return timed(() => np.matmul(x.ref, y.ref).data());
    },
    chain(a, b, c, pairs) {
      const [start, factor, term] = [a, b, c].map((data) => np.array(data));
      return timed(() => {
        let x = start.ref;
        for (let i = 0; i < pairs; i++) x = x.mul(factor.ref).add(term.ref);
        return x.data();
      });
    },
    jittedChain(a, b, c, pairs, calls) {
      const [start, factor, term] = [a, b, c].map((data) => np.array(data));
      const chain = jit((x, factor, term) => {
        for (let i = 0; i < pairs; i++) x = x.mul(factor.ref).add(term.ref);
        for (const each of [factor, term]) each.dispose();
        return x;
      });
      return timed(() => {
        let x = start.ref;
        for (let i = 0; i < calls; i++) x = chain(x, factor.ref, term.ref);
        return x.data();
      });
    },
    /** The step of examples/digits.py. */
    jittedStep(pixels, digits, first, second) {
      const count = digits.length;
      const [images, labels] = [np.array(pixels, { shape: [count, 64] }), np.array(digits)];
      const [w1, w2] = [np.array(first, { shape: [64, 128] }), np.array(second, { shape: [128, 10] })];
      const parameters = [w1, np.zeros([128]), w2, np.zeros([10])];
      let state = [parameters, parameters.map((each) => np.zeros(each.shape))];
      const crossEntropy = ([w1, b1, w2, b2], images, labels) => {
        const scores = np.matmul(nn.relu(np.matmul(images, w1).add(b1)), w2).add(b2);
        const isLabel = np.equal(labels.reshape([count, 1]), np.arange(10));
        return np.where(isLabel, nn.logSoftmax(scores), 0).sum().div(-count);
      };
      const step = jit(([parameters, velocities], images, labels) => {
        const [loss, gradients] = valueAndGrad(crossEntropy)(parameters.map((each) => each.ref), images, labels);
        const faster = velocities.map((each, i) => each.mul(0.9).add(gradients[i]));
        return [loss, [parameters.map((each, i) => each.sub(faster[i].ref.mul(0.1))), faster]];
      });
      return timed(() => {
        let loss;
        [loss, state] = step(state, images.ref, labels.ref);
        return loss.data();
      });
    },
  };
}

/** It runs graphs, so it has no eager ops to race. */
export async function onnxruntime() {
  const ort = await import("./node_modules/onnxruntime-web/dist/ort.webgpu.bundle.min.mjs");
  ort.env.logLevel = "error";
  const open = (name) => ort.InferenceSession.create(`built/${name}.onnx`, { executionProviders: ["webgpu"] });
  const model = async (name, feeds) => {
    const session = await open(name);
    return timed(async () => (await session.run(feeds))[session.outputNames[0]].data);
  };
  const minilm = (ids) => {
    const row = (each) => new ort.Tensor("int64", BigInt64Array.from(ids, each), [1, ids.length]);
    return model("minilm", { input_ids: row(BigInt), attention_mask: row(() => 1n), token_type_ids: row(() => 0n) });
  };
  return {
    minilm,
    minilmOnnx: minilm,
    resnet: (pixels) => model("resnet", { images: new ort.Tensor("float32", pixels, [1, 3, 224, 224]) }),
    async matmul(a, b, size) {
      const session = await open(`matmul-${size}`);
      const device = await ort.env.webgpu.device;
      const [x, y] = [a, b].map((data) => {
        const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
        const buffer = device.createBuffer({ size: data.byteLength, usage });
        device.queue.writeBuffer(buffer, 0, data);
        return ort.Tensor.fromGpuBuffer(buffer, { dataType: "float32", dims: [size, size] });
      });
      return timed(async () => (await session.run({ x, y })).product.data);
    },
  };
}
