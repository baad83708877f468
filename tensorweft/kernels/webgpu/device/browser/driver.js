// The browser driver's half in JavaScript. Python names every GPU object by a number, and so holds no proxy of one.
// This is a script whose value is its last expression, since importing a module would need an await.
"use strict";

const SCOPES = ["validation", "internal", "out-of-memory"];
const SMALL_READ = 64 * 1024; // staging buffers of this size are reused
// Firefox looks for finished work at each submission, and otherwise every 100 ms. Chromium is slower when withPolling.
const POLLS_RARELY = navigator.userAgent.includes("Firefox");
const LONGEST_PAUSE = 16; // milliseconds
// No error scope gives its result while Python does not yield, and each pending set of them holds some 9 KB.
const MOST_PENDING_SCOPES = 256;
const MOST_PENDING_SCOPES_TO_ISOLATE = 2048;

const FEATURES = ["shader-f16", "subgroups", "chromium-experimental-subgroup-matrix", "timestamp-query"];
const TUNINGS = "tensorweft-tuning"; // the name of a Cache
const NO_CANVAS = "tensorweft-no-canvas"; // the name of a Web Lock

const COUNT_BATCH = `
  struct Progress { finished: u32, running: u32 }
  @group(0) @binding(0) var<storage, read_write> progress: Progress;

  @compute @workgroup_size(1)
  fn main() {
    if (progress.finished + 1u == progress.running) { progress.finished = progress.running; }
  }`;

/**
 * One device. Its work is divided into numbered batches, each of which ends with a call of `finishBatch`.
 *
 * WebGPU reports an error long after the call, and drops the whole submission meanwhile. So each batch has its own
 * error scopes, each buffer remembers the last batch that wrote it, and a read waits for the scopes of earlier batches.
 * When too many scopes are pending, batches share them, and an error counts against the first of those batches.
 */
class Gpu {
  objects = new Map();
  /** The number of the open batch. */
  batch = 1;
  /** Its `failure` is the earliest {batch, kind, message} since `acknowledgeFailure`, which replaces the object. */
  errorState = {};
  /** Why the device is gone, once it is. */
  loss;
  canvasLosesDevice = false;
  spareStaging = [];
  newShaders = [];
  /** The first batch that the open error scopes cover, and how many sets of earlier scopes have no result yet. */
  firstInScopes = 1;
  pendingScopes = 0;
  /** How many promises `poll` is polling for, and how often it has been called. */
  awaited = 0;
  polls = 0;

  constructor(adapter, device, uniformBlock, uniformArena) {
    const { vendor, architecture, description, isFallbackAdapter } = adapter.info ?? {};
    this.name = description || [vendor, architecture].filter(Boolean).join(" ");
    const isFallback = isFallbackAdapter ?? adapter.isFallbackAdapter;
    this.isSoftware = isFallback || /swiftshader|llvmpipe/i.test(this.name);
    this.vendor = [vendor, architecture, description].filter(Boolean).join(" ") || likelyVendor(adapter);
    this.identity = identityOf(adapter);
    this.narrowestSubgroup = adapter.info?.subgroupMinSize || 4;
    this.hasPackedDot = navigator.gpu.wgslLanguageFeatures?.has("packed_4x8_integer_dot_product") ?? false;
    this.device = device;
    this.whenLost = device.lost.then(({ reason, message }) => (this.loss = message || reason));
    for (const scope of SCOPES) device.pushErrorScope(scope);

    const { UNIFORM, STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
    const buffer = device.createBuffer({ size: uniformArena + uniformBlock, usage: UNIFORM | COPY_DST });
    this.uniforms = { buffer, size: uniformBlock };
    // A canvas readback cannot wait for error scopes. It reads here how many batches in a row have run.
    this.progress = device.createBuffer({ size: 8, usage: STORAGE | COPY_SRC | COPY_DST });
    const module = device.createShaderModule({ code: COUNT_BATCH });
    this.counter = device.createComputePipeline({ layout: "auto", compute: { module } });
    const entries = [{ binding: 0, resource: { buffer: this.progress } }];
    this.counterGroup = device.createBindGroup({ layout: this.counter.getBindGroupLayout(0), entries });
  }

  /** Call `use` with a view of a Python buffer's memory. */
  withView(python, type, use) {
    const view = python.getBuffer(type);
    try {
      return use(view.data);
    } finally {
      view.release();
    }
  }

  /** Store a tuning table. The promise resolves to the reason, if the browser refuses. */
  saveTuning(bytes) {
    this.tuning = this.text(bytes);
    const put = async (text) => (await caches.open(TUNINGS)).put(tuningKey(this.identity), new Response(text));
    return put(this.tuning).catch(({ message }) => message);
  }

  createBuffer(id, size) {
    this.isolateEarlierWork();
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    this.objects.set(id, { buffer: this.device.createBuffer({ size, usage }), written: this.batch });
  }

  destroyBuffer(id) {
    this.objects.get(id).buffer.destroy();
    this.objects.delete(id);
  }

  /** The GPUBuffer, which this batch is about to write. */
  toWrite(id) {
    const entry = this.objects.get(id);
    entry.written = this.batch;
    return entry.buffer;
  }

  writeBuffer(id, bytes) {
    this.withView(bytes, "u8", (data) => this.device.queue.writeBuffer(this.toWrite(id), 0, data));
  }

  /** Text comes as bytes, since Pyodide garbles a str that lies beyond the first 2 GiB of its memory. */
  text(bytes) {
    return this.withView(bytes, "u8", (data) => new TextDecoder().decode(data.slice()));
  }

  /** `letters` has an "r" or a "w" for each storage binding. */
  createLayout(id, letters) {
    const access = this.text(letters);
    const storage = [...access].map((letter) => ({ type: letter === "w" ? "storage" : "read-only-storage" }));
    const entries = [{ type: "uniform", hasDynamicOffset: true }, ...storage].map((buffer, binding) => ({
      binding,
      buffer,
      visibility: GPUShaderStage.COMPUTE,
    }));
    this.objects.set(id, { layout: this.device.createBindGroupLayout({ entries }), access });
  }

  compile(id, source, layoutId) {
    this.isolateEarlierWork();
    const layout = this.device.createPipelineLayout({ bindGroupLayouts: [this.objects.get(layoutId).layout] });
    const module = this.device.createShaderModule({ code: this.text(source) });
    this.newShaders.push(module);
    this.objects.set(id, this.device.createComputePipeline({ layout, compute: { module, entryPoint: "main" } }));
  }

  /** Compile a shader in its own error scope. Once `settled` resolves, `problem` is the error, if any, as JSON. */
  diagnose(source, layoutId) {
    const compilation = { problem: undefined };
    this.device.pushErrorScope("validation");
    const layout = this.device.createPipelineLayout({ bindGroupLayouts: [this.objects.get(layoutId).layout] });
    const module = this.device.createShaderModule({ code: this.text(source) });
    this.device.createComputePipeline({ layout, compute: { module, entryPoint: "main" } });
    compilation.settled = Promise.all([this.device.popErrorScope(), module.getCompilationInfo()]).then(
      ([error, { messages }]) => {
        const first = messages.find(({ type }) => type === "error");
        const positions = first?.lineNum ? [[first.lineNum, first.linePos]] : [];
        if (error) compilation.problem = JSON.stringify([(first ?? error).message, positions]);
      },
      () => {}, // the device is gone, and the next read says so
    );
    this.scopeResults = Promise.all([this.scopeResults, compilation.settled]);
    return compilation;
  }

  buffer(id) {
    return this.objects.get(id).buffer;
  }

  isBuffer(thing) {
    return thing instanceof GPUBuffer;
  }

  copyFrom(foreign, id, size) {
    const encoder = this.device.createCommandEncoder();
    encoder.copyBufferToBuffer(foreign, 0, this.toWrite(id), 0, size);
    this.finishBatch(encoder);
  }

  /** The words are the lengths of three sections, those sections, and the uniforms. driver.py writes them. */
  submit(message, timer, timesId) {
    this.withView(message, "u32", (words) => {
      let end = 3;
      const [groups, dispatches, unused] = [0, 1, 2].map((i) => words.subarray(end, (end += words[i])));
      this.createGroups(groups);
      this.device.queue.writeBuffer(this.uniforms.buffer, 0, words, end);
      if (timer) {
        const record = timer.submit(dispatches);
        this.objects.set(timesId, record);
        this.lastTimes = Promise.all([this.lastTimes, record.settled]).then(() => {});
      } else {
        this.finishBatch(this.device.createCommandEncoder(), dispatches);
      }
      for (const id of unused) this.objects.delete(id);
    });
  }

  /** For each group: its id, its layout, and a buffer, an offset and a size in words for each storage binding. */
  createGroups(words) {
    for (let at = 0; at < words.length; ) {
      const id = words[at++];
      const { layout, access } = this.objects.get(words[at++]);
      const entries = [{ binding: 0, resource: this.uniforms }];
      const outputs = [];
      for (const letter of access) {
        const entry = this.objects.get(words[at++]);
        const resource = { buffer: entry.buffer, offset: 4 * words[at++], size: 4 * words[at++] };
        entries.push({ binding: entries.length, resource });
        if (letter === "w") outputs.push(entry);
      }
      this.objects.set(id, { group: this.device.createBindGroup({ layout, entries }), outputs });
    }
  }

  /** A dispatch is a pipeline, a group, a uniform offset and workgroups. */
  encode(pass, dispatches) {
    for (let at = 0; at < dispatches.length; at += 4) {
      if (dispatches[at] !== dispatches[at - 4]) pass.setPipeline(this.objects.get(dispatches[at]));
      const { group, outputs } = this.objects.get(dispatches[at + 1]);
      for (const output of outputs) output.written = this.batch;
      pass.setBindGroup(0, group, dispatches, at + 2, 1);
      pass.dispatchWorkgroups(dispatches[at + 3]);
    }
    return pass;
  }

  /** Submit what `encoder` holds, and then the dispatches. */
  finishBatch(encoder, dispatches = []) {
    const pass = this.encode(encoder.beginComputePass(), dispatches);
    pass.setPipeline(this.counter);
    pass.setBindGroup(0, this.counterGroup);
    pass.dispatchWorkgroups(1);
    pass.end();
    this.device.queue.writeBuffer(this.progress, 4, Uint32Array.of(this.batch));
    this.device.queue.submit([encoder.finish()]);
    if (this.pendingScopes < MOST_PENDING_SCOPES) this.popScopes(this.batch + 1);
    this.batch++;
  }

  popEarlierScopes() {
    if (this.firstInScopes < this.batch) this.popScopes();
  }

  /** Call it before an allocation or a compilation, so that a failure there does not invalidate the work so far. */
  isolateEarlierWork() {
    if (this.pendingScopes < MOST_PENDING_SCOPES_TO_ISOLATE) this.popEarlierScopes();
  }

  /** Pop the error scopes, and push new ones for the batch `next`. `scopeResults` resolves once errors are recorded. */
  popScopes(next = this.batch) {
    const { firstInScopes: batch, errorState, scopeResults: earlier } = this;
    const shaders = this.newShaders.splice(0);
    const errors = SCOPES.map(() => this.device.popErrorScope().catch(() => null));
    for (const scope of SCOPES) this.device.pushErrorScope(scope);
    this.firstInScopes = next;
    this.pendingScopes++;
    this.scopeResults = Promise.all([earlier, ...errors]).then(async ([, ...found]) => {
      this.pendingScopes--;
      this.popEarlierScopes();
      const error = found.find(Boolean); // out of memory comes first, since validation errors follow from it
      if (error instanceof GPUOutOfMemoryError) this.fail(batch, "memory", error.message, errorState);
      else if (error) this.fail(batch, "rejected", await withCompilerMessages(error.message, shaders), errorState);
    });
  }

  fail(batch, kind, message, errorState = this.errorState) {
    if (errorState.failure?.batch <= batch) return errorState.failure;
    const failure = (errorState.failure = { batch, kind, message });
    // If `errorState` is an old one, a canvas read has acknowledged a failure of a later batch, so this batch ran. An
    // allocation that failed in it needs no second report: all work on that buffer is dropped, so no read is stale.
    return errorState === this.errorState || kind === "memory" ? failure : this.fail(batch, kind, message);
  }

  /** Clear the failure, and return the ids of the buffers that have been written since it. */
  acknowledgeFailure() {
    const { failure } = this.errorState;
    if (!failure) return [];
    this.popEarlierScopes();
    this.errorState = {};
    this.device.queue.writeBuffer(this.progress, 0, Uint32Array.of(this.batch - 1));
    return [...this.objects].filter(([, entry]) => entry.written >= failure.batch).map(([id]) => id);
  }

  /**
   * Fill `bytes`, a Python buffer of that size, and then call `done` with the failure, if there is one.
   * `parts` are a buffer's number, an offset and a size, once or more.
   */
  read(bytes, done, size, ...parts) {
    const [target, callback] = [bytes.copy(), done.copy()]; // Pyodide destroys the arguments when the call returns
    this.download(parts, size, target)
      .catch(({ message }) => ({ kind: "not-mapped", message }))
      .then((failure) => {
        target.destroy();
        try {
          callback(failure);
        } catch {
          callback({ kind: "interrupted", message: "" }); // the first Python to run after Ctrl-C takes the signal
        } finally {
          callback.destroy();
        }
      });
  }

  async download(parts, size, bytes) {
    this.popEarlierScopes();
    const { batch, errorState } = this;
    const spare = size <= SMALL_READ && this.spareStaging.pop();
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    const staging = spare || this.device.createBuffer({ size: Math.max(size, SMALL_READ), usage });
    const encoder = this.device.createCommandEncoder();
    for (let i = 0, at = 0; i < parts.length; at += parts[i + 2], i += 3) {
      encoder.copyBufferToBuffer(this.objects.get(parts[i]).buffer, parts[i + 1], staging, at, parts[i + 2]);
    }
    this.device.queue.submit([encoder.finish()]);
    const mapping = this.withPolling(staging.mapAsync(GPUMapMode.READ, 0, size)).catch((error) => error);
    if (!spare) this.popScopes();

    // Look for a failure as soon as the scopes resolve. By the time the bytes arrive, later work may have failed.
    const failureSoFar = () => errorState.failure?.batch <= batch && errorState.failure;
    const checked = Promise.resolve(this.scopeResults).then(failureSoFar);
    const [refusal, dropped] = await Promise.all([mapping, checked, this.lastTimes]);
    const failure = dropped || (refusal && { kind: "not-mapped", message: refusal.message });
    if (failure || this.lost()) {
      staging.destroy();
      await Promise.race([this.whenLost, pause(200)]); // news of a loss may come second
      return this.lost() ?? failure;
    }
    this.withView(bytes, "u8", (data) => data.set(new Uint8Array(staging.getMappedRange(0, size))));
    staging.unmap();
    if (size <= SMALL_READ) this.spareStaging.push(staging);
    else staging.destroy();
  }

  /** Wrap a promise, so that a browser which seldom polls the GPU does so often until it settles. */
  withPolling(promise) {
    if (!POLLS_RARELY) return promise;
    this.awaited++;
    this.poll();
    return promise.finally(() => this.awaited--);
  }

  /** Make empty submissions until nothing is awaited, or a later call takes over. */
  async poll() {
    const call = ++this.polls;
    for (let wait = 0; this.awaited && call === this.polls; wait = Math.min(wait + 1, LONGEST_PAUSE)) {
      this.device.queue.submit([]);
      await pause(wait);
    }
  }

  lost() {
    return this.loss === undefined ? undefined : { kind: "lost", message: this.loss };
  }
}

/** Append the compiler's messages, since Firefox's error says only that a shader did not compile. */
async function withCompilerMessages(message, shaders) {
  const reports = await Promise.allSettled(shaders.map((shader) => shader.getCompilationInfo()));
  const errors = reports.flatMap(({ value }) => value?.messages ?? []).filter(({ type }) => type === "error");
  return [message, ...errors.map((error) => error.message).filter((text) => !message.includes(text))].join(": ");
}

function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Firefox and Brave name no adapter. Of the GPUs in Macs only Apple's decode ASTC, and phones' GPUs are like Arm's. */
function likelyVendor({ features }) {
  if (!features.has("texture-compression-astc")) return "";
  return /Mac OS X/.test(navigator.userAgent) ? "apple" : /Android/.test(navigator.userAgent) ? "arm" : "";
}

function identityOf({ info = {} }) {
  return [info.vendor, info.architecture, info.device, info.description, navigator.userAgent].filter(Boolean).join(" ");
}

/** A Cache takes only URLs as keys. This one is never fetched. */
const tuningKey = (identity) => `https://tensorweft.invalid/${encodeURIComponent(identity)}`;

async function loadTuning(identity) {
  return (await caches.match(tuningKey(identity), { cacheName: TUNINGS }))?.text();
}

/** The arguments of a `MatrixUnit` for each subgroup matrix size that sums in f32, and that our shader fits. */
async function matrixUnitsOf({ info }, device) {
  const { features, limits } = device;
  if (!features.has(FEATURES[2]) || !features.has("subgroups") || limits.maxComputeWorkgroupStorageSize < 32768) return [];
  const units = [...info.subgroupMatrixConfigs]
    .filter(({ resultComponentType, M, N, K }) => resultComponentType === "f32" && [M, N, K].every((n) => 32 % n === 0))
    .filter(({ componentType }) => componentType === "f32" || features.has("shader-f16"))
    .map(({ componentType, M, N, K }) => [componentType, M, N, K, info.subgroupMaxSize]);
  return units.length && (await acceptsOurMatrices(device, units[0])) ? units : [];
}

/** Subgroup matrices are experimental, and their WGSL has changed between versions of Chromium. */
async function acceptsOurMatrices(device, [type, M, N, K, size]) {
  const code = `${type === "f16" ? "enable f16;" : ""}
    enable chromium_experimental_subgroup_matrix;
    diagnostic(off, chromium.subgroup_matrix_uniformity);
    var<workgroup> factors: array<${type}, 1024>;
    var<workgroup> sums: array<f32, 1024>;
    @compute @workgroup_size(${size}) fn main() {
      let a = subgroupMatrixLoad<subgroup_matrix_left<${type}, ${K}, ${M}>, row_major>(&factors, 0u, 32u);
      let b = subgroupMatrixLoad<subgroup_matrix_right<${type}, ${N}, ${K}>, col_major>(&factors, 0u, 32u);
      let sum = subgroupMatrixMultiplyAccumulate(a, b, subgroup_matrix_result<f32, ${N}, ${M}>());
      subgroupMatrixStore<row_major>(&sums, 0u, sum, 32u);
    }`;
  device.pushErrorScope("validation");
  device.createComputePipeline({ layout: "auto", compute: { module: device.createShaderModule({ code }) } });
  return !(await device.popErrorScope());
}

/** Run the probe of device/float16.py. Resolves to the bytes of its buffer, as JSON. */
async function probeFloat16(device, [withoutF16, withF16, bytes]) {
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const buffer = device.createBuffer({ size: bytes.length, usage: STORAGE | COPY_SRC | COPY_DST });
  const staging = device.createBuffer({ size: bytes.length, usage: MAP_READ | COPY_DST });
  device.queue.writeBuffer(buffer, 0, new Uint8Array(bytes));
  const module = device.createShaderModule({ code: device.features.has("shader-f16") ? withF16 : withoutF16 });
  const pipeline = device.createComputePipeline({ layout: "auto", compute: { module } });
  const entries = [{ binding: 1, resource: { buffer } }];
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
  pass.dispatchWorkgroups(1);
  pass.end();
  encoder.copyBufferToBuffer(buffer, 0, staging, 0, bytes.length);
  device.queue.submit([encoder.finish()]);
  await staging.mapAsync(GPUMapMode.READ);
  return JSON.stringify([...new Uint8Array(staging.getMappedRange())]);
}

async function open(probe, ...sizes) {
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("it offers no adapter");
  const requiredLimits = {};
  for (const name in adapter.limits) requiredLimits[name] = adapter.limits[name];
  const numbersSubgroups = navigator.gpu.wgslLanguageFeatures?.has("subgroup_id");
  const requiredFeatures = FEATURES.filter((name) => adapter.features.has(name) && (numbersSubgroups || !/subgroup/.test(name)));
  const [device, tuning] = await Promise.all([
    adapter.requestDevice({ requiredLimits, requiredFeatures }),
    loadTuning(identityOf(adapter)).catch(() => {}),
  ]);
  const float16Probe = await probeFloat16(device, JSON.parse(probe));
  const matrixUnits = JSON.stringify(await matrixUnitsOf(adapter, device));
  return Object.assign(new Gpu(adapter, device, ...sizes), { tuning, float16Probe, matrixUnits });
}

/**
 * On SwiftShader, Chromium draws to a canvas only if it was started with certain flags. Otherwise the attempt loses
 * every device of the page, and nothing tells beforehand. So try it before there is a tensor to lose, and after a
 * failure hold a lock, which keeps the page's other workers from trying.
 */
async function openAndTryCanvas(Canvases, ...settings) {
  const gpu = await open(...settings);
  if (!/swiftshader/i.test(gpu.name) || !globalThis.OffscreenCanvas) return gpu;
  const locks = await navigator.locks?.query().catch(() => {});
  if (locks?.held.some(({ name }) => name === NO_CANVAS)) return Object.assign(gpu, { canvasLosesDevice: true });
  if (new Canvases(gpu).wait() !== undefined) return gpu;
  await Promise.race([gpu.whenLost, pause(1000)]);
  if (!gpu.lost()) return gpu;
  navigator.locks?.request(NO_CANVAS, { mode: "shared" }, () => new Promise(() => {})).catch(() => {});
  return Object.assign(await reopen(...settings), { canvasLosesDevice: true });
}

/** For a moment after it has lost a page's devices, Chromium offers no adapter, or one that is lost too. */
async function reopen(...settings) {
  for (let attempts = 1; ; attempts++) {
    try {
      const gpu = await open(...settings);
      await gpu.device.queue.onSubmittedWorkDone();
      return gpu;
    } catch (error) {
      if (attempts === 50) throw error;
      await pause(100);
    }
  }
}

/** An attempt to open a device. Once `settled` resolves, it has a `gpu` or a `problem`. */
function connect(Canvases, probe, uniformBlock, uniformArena) {
  const attempt = { gpu: undefined, problem: undefined };
  attempt.settled = openAndTryCanvas(Canvases, probe, uniformBlock, uniformArena).then(
    (gpu) => void (attempt.gpu = gpu),
    (error) => void (attempt.problem = error.message),
  );
  return attempt;
}

connect;
