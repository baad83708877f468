// Moving pixels between buffers and canvases. That includes the one way to wait for the GPU, or to read a buffer,
// without a promise: draw, and ask a 2D canvas for the pixels. Like driver.js, its value is its last expression.
"use strict";

const ROW = 1024; // pixels
const CHUNK = 2 ** 21; // bytes that one picture carries
const HEADER = 4; // bytes before them: the number of finished batches
// Safari waits 500 ms for a drawing, and then hands over what the canvas held before.
const TIMED_OUT = 400; // milliseconds
const MOST_TIMEOUTS = 120;

const SHADERS = `
  struct Picture { width: u32, serial: u32 }
  @group(0) @binding(0) var<storage> words: array<u32>;
  @group(0) @binding(1) var<uniform> picture: Picture;

  @vertex
  fn cover(@builtin(vertex_index) corner: u32) -> @builtin(position) vec4f {
    return vec4f(f32(corner & 1u) * 4.0 - 1.0, f32(corner >> 1u) * 4.0 - 1.0, 0.0, 1.0);
  }

  @fragment
  fn colors(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let color = unpack4x8unorm(words[u32(at.y) * picture.width + u32(at.x)]);
    return vec4f(color.rgb * color.a, color.a);
  }

  // Two bytes a pixel, since canvases round what is not opaque. Blue checks them, and that they are of this picture:
  // against fingerprinting, some browsers add noise to what a page reads.
  @fragment
  fn bytes(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let i = u32(at.y) * picture.width + u32(at.x);
    let pair = extractBits(words[i / 2u], i % 2u * 16u, 16u);
    let check = (picture.serial + i + 37u * (pair & 0xffu) + 101u * (pair >> 8u)) & 0xffu;
    return unpack4x8unorm(pair | (check << 16u) | 0xff000000u);
  }

  // A row for the first word and one for the serial number, in black and white, which such noise leaves readable.
  @fragment
  fn bits(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let word = select(picture.serial, words[0], at.y < 1.0);
    return vec4f(vec3f(f32((word >> u32(at.x)) & 1u)), 1.0);
  }`;

/** Unpack what the `bytes` shader drew. False if a pixel fails its check. */
function decode(pixels, serial, first, target) {
  let wrong = 0;
  for (let at = 0, i = first; at < target.length; i++) {
    const low = (target[at++] = pixels[4 * i]);
    const high = (target[at++] = pixels[4 * i + 1]);
    wrong |= (((serial + i + 37 * low + 101 * high) & 0xff) ^ pixels[4 * i + 2]) | (pixels[4 * i + 3] ^ 0xff);
  }
  return wrong === 0;
}

/** The word in one row of what the `bits` shader drew. */
function decodeBits(pixels, row) {
  let word = 0;
  for (let bit = 31; bit >= 0; bit--) word = 2 * word + (pixels[4 * (32 * row + bit)] >> 7);
  return word;
}

/** A WebGPU canvas, and the fragment shader that fills it from a buffer. */
class BufferCanvas {
  /** The number of the last picture. */
  serial = 0;

  constructor(device, entryPoint) {
    this.device = device;
    this.canvas = new OffscreenCanvas(1, 1);
    this.context = this.canvas.getContext("webgpu");
    const format = navigator.gpu.getPreferredCanvasFormat();
    this.context.configure({ device, format, alphaMode: "premultiplied" });
    const module = device.createShaderModule({ code: SHADERS });
    const fragment = { module, entryPoint, targets: [{ format }] };
    this.pipeline = device.createRenderPipeline({ layout: "auto", vertex: { module }, fragment });
    this.uniforms = device.createBuffer({ size: 8, usage: GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST });
  }

  paint(encoder, binding, width, height) {
    if (this.canvas.width !== width || this.canvas.height !== height) Object.assign(this.canvas, { width, height });
    this.device.queue.writeBuffer(this.uniforms, 0, Uint32Array.of(width, ++this.serial));
    const view = this.context.getCurrentTexture().createView();
    const pass = encoder.beginRenderPass({ colorAttachments: [{ view, loadOp: "clear", storeOp: "store" }] });
    const entries = [binding, { buffer: this.uniforms }].map((resource, binding) => ({ binding, resource }));
    pass.setPipeline(this.pipeline);
    pass.setBindGroup(0, this.device.createBindGroup({ layout: this.pipeline.getBindGroupLayout(0), entries }));
    pass.draw(3);
    pass.end();
  }

  /** Draw after all submitted work, and give the pixels. */
  pixels(buffer, width, height) {
    const reader = (this.reader ??= new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true }));
    const encoder = this.device.createCommandEncoder();
    this.paint(encoder, { buffer }, width, height);
    this.device.queue.submit([encoder.finish()]);
    Object.assign(reader.canvas, { width, height }); // which also clears it
    reader.drawImage(this.canvas, 0, 0);
    return reader.getImageData(0, 0, width, height).data;
  }
}

class Canvases {
  constructor(gpu) {
    this.gpu = gpu;
    this.device = gpu.device;
  }

  /** Block until all submitted work is done. Gives how many batches in a row have run, or nothing if it cannot wait. */
  wait() {
    if (this.gpu.canvasLosesDevice) return;
    try {
      const canvas = (this.bitCanvas ??= new BufferCanvas(this.device, "bits"));
      for (let timeouts = 0; timeouts < MOST_TIMEOUTS; timeouts++) {
        const start = performance.now();
        const pixels = canvas.pixels(this.gpu.progress, 32, 2);
        if (decodeBits(pixels, 1) === canvas.serial) return decodeBits(pixels, 0);
        if (performance.now() < start + TIMED_OUT) return;
      }
    } catch {
      return; // there is no canvas here
    }
  }

  /** Fill `bytes`, a Python buffer, at once. Gives a failure, if there is one. */
  read(id, offset, bytes) {
    const { gpu, device } = this;
    if (gpu.canvasLosesDevice) return { kind: "no-canvas", message: "on SwiftShader, Chromium needs flags to draw" };
    try {
      this.byteCanvas ??= new BufferCanvas(device, "bytes");
      this.chunk ??= device.createBuffer({
        size: HEADER + CHUNK,
        usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_DST,
      });
      return gpu.withView(bytes, "u8", (target) => {
        let failure = gpu.lost() ?? gpu.errorState.failure;
        for (let at = 0; at < target.length && !failure; at += CHUNK) {
          failure = this.readChunk(gpu.objects.get(id).buffer, offset + at, target.subarray(at, at + CHUNK));
        }
        return failure;
      });
    } catch (error) {
      return { kind: "no-canvas", message: error.message };
    }
  }

  readChunk(buffer, offset, target) {
    const { gpu, device, byteCanvas } = this;
    // The copy is a batch of its own, so that the count says whether it ran too.
    const copying = device.createCommandEncoder();
    copying.copyBufferToBuffer(buffer, offset, this.chunk, HEADER, target.length);
    const batch = gpu.batch;
    gpu.finishBatch(copying);
    const counting = device.createCommandEncoder();
    counting.copyBufferToBuffer(gpu.progress, 0, this.chunk, 0, HEADER);
    device.queue.submit([counting.finish()]);

    const finished = new Uint32Array(1);
    const arrives = () => {
      const pixels = byteCanvas.pixels(this.chunk, ROW, Math.ceil((HEADER + target.length) / 2 / ROW));
      const { serial } = byteCanvas;
      return decode(pixels, serial, 0, new Uint8Array(finished.buffer)) && decode(pixels, serial, HEADER / 2, target);
    };
    // The first picture may have timed out.
    if (!arrives() && (this.wait() === undefined || !arrives())) {
      const message = "it gave back other pixels than were drawn, as it does against fingerprinting";
      return { kind: "no-canvas", message };
    }
    if (finished[0] !== batch) return gpu.fail(finished[0] + 1, "unexplained", "");
  }

  /** Draw a buffer of RGBA rows on a 2D context. The pixels stay on the GPU. */
  draw(id, width, height, context) {
    const failure = this.gpu.lost() ?? this.gpu.errorState.failure;
    if (failure) return failure;
    this.colorCanvas ??= new BufferCanvas(this.device, "colors");
    const encoder = this.device.createCommandEncoder();
    const binding = { buffer: this.gpu.objects.get(id).buffer, size: 4 * width * height };
    this.colorCanvas.paint(encoder, binding, width, height);
    this.gpu.finishBatch(encoder);
    context.drawImage(this.colorCanvas.canvas, 0, 0);
  }

  /** Copy an image to a buffer, as RGBA rows `pitch` bytes apart. False if WebGPU does not take this kind of source. */
  capture(source, width, height, id, pitch) {
    const { COPY_SRC, COPY_DST, RENDER_ATTACHMENT } = GPUTextureUsage;
    const size = [width, height];
    const usage = COPY_SRC | COPY_DST | RENDER_ATTACHMENT;
    const texture = this.device.createTexture({ size, format: "rgba8unorm", usage });
    try {
      this.device.queue.copyExternalImageToTexture({ source }, { texture }, size);
    } catch {
      texture.destroy();
      return false;
    }
    const encoder = this.device.createCommandEncoder();
    encoder.copyTextureToBuffer({ texture }, { buffer: this.gpu.toWrite(id), bytesPerRow: pitch }, size);
    this.gpu.finishBatch(encoder);
    texture.destroy();
    return true;
  }
}

Canvases;
