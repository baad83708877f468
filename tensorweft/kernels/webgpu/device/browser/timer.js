// Timing dispatches with timestamp queries. Like driver.js, its value is its last expression.
"use strict";

const UNAVAILABLE = 2n ** 63n; // Metal writes all ones for a sample that it did not take

/**
 * Metal allows a process 32 query sets, so all batches share one. On macOS 26 a resolve that is queued before the
 * queries' command buffer has completed gives zeros, or what they held before. So we resolve only after that.
 */
class Timer {
  /** A timing for each batch whose queries have yet to be resolved. */
  unresolved = new Set();
  used = 0;

  constructor(gpu, canvases, capacity) {
    Object.assign(this, { gpu, canvases, capacity, device: gpu.device });
    /** What each query held when it was last read. */
    this.seen = new BigUint64Array(capacity);
  }

  /** Submit a batch, and return its timing. Once `settled`, its `times` are each dispatch's start and end, as text. */
  submit(dispatches) {
    const { gpu, device } = this;
    const count = dispatches.length / 2;
    if (!this.queries || wasDropped(this.queries)) this.createQueries();
    if (this.used + count > this.capacity) this.startOver();
    const [querySet, first, encoder] = [this.queries.set, this.used, device.createCommandEncoder()];
    this.used += count;
    for (let i = 0; i < count; i += 2) {
      const end = { querySet, endOfPassWriteIndex: first + i + 1 };
      const both = { ...end, beginningOfPassWriteIndex: first + i };
      // Once lavapipe has drawn, it takes a timestamp only when the next is asked for. An empty pass forces the first.
      if (gpu.isSoftware) encoder.beginComputePass({ timestampWrites: both }).end();
      const timestampWrites = gpu.isSoftware ? end : both;
      gpu.encode(encoder.beginComputePass({ timestampWrites }), dispatches.subarray(2 * i, 2 * i + 4)).end();
    }
    const timing = { queries: this.queries, first, count, batch: gpu.batch, errorState: gpu.errorState, times: "" };
    gpu.finishBatch(encoder);
    this.unresolved.add(timing);
    timing.settled = this.resolveWhenDone(timing).catch(() => {}); // the next read tells of the failure
    return timing;
  }

  createQueries() {
    const { device, gpu, capacity } = this;
    this.queries?.set.destroy();
    gpu.isolateEarlierWork();
    const set = device.createQuerySet({ type: "timestamp", count: capacity });
    const usage = GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC;
    const results = device.createBuffer({ size: 8 * capacity, usage });
    this.queries = { set, results, batch: gpu.batch, errorState: gpu.errorState };
  }

  /** Free all queries. A program that never yields still has every batch unresolved. */
  startOver() {
    const finished = this.canvases.wait() ?? Infinity;
    for (const timing of this.unresolved) if (timing.batch <= finished) this.resolve(timing);
    this.unresolved.clear();
    this.canvases.wait(); // nor may a query be written again before its resolve has completed
    this.used = 0;
  }

  async resolveWhenDone(timing) {
    await this.gpu.withPolling(this.device.queue.onSubmittedWorkDone());
    this.gpu.popEarlierScopes();
    await this.gpu.scopeResults;
    if (this.unresolved.delete(timing)) this.resolve(timing);
    await timing.arrival;
  }

  resolve(timing) {
    // On Vulkan, wgpu would wait for queries that were never written.
    if (wasDropped(timing) || timing.queries !== this.queries) return;
    const { first, count } = timing;
    const { set, results } = this.queries;
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    const staging = this.device.createBuffer({ size: 8 * count, usage });
    const encoder = this.device.createCommandEncoder();
    encoder.resolveQuerySet(set, first, count, results, 0);
    encoder.copyBufferToBuffer(results, 0, staging, 0, 8 * count);
    this.device.queue.submit([encoder.finish()]);
    timing.arrival = this.gpu
      .withPolling(staging.mapAsync(GPUMapMode.READ))
      .then(() => this.accept(timing, new BigUint64Array(staging.getMappedRange())))
      .catch(() => {})
      .finally(() => staging.destroy());
  }

  /** Give a batch its times, but only if every one of them was really taken. */
  accept(timing, times) {
    const before = this.seen.subarray(timing.first);
    const isFresh = (time, i) => time > 0n && time < UNAVAILABLE && time !== before[i];
    if (times.every((time, i) => isFresh(time, i) && time >= times[i - (i % 2)])) timing.times = times.join(" ");
    before.set(times);
  }
}

function wasDropped({ batch, errorState }) {
  return errorState.failure?.batch <= batch;
}

Timer;
