// Moving pixels between buffers and canvases. That includes the one way to read a buffer without waiting for a
// promise: draw its bytes, and ask a 2D canvas for the pixels. Like browser.js, a script with a value.
"use strict";

const ROW = 1024; // pixels
const CHUNK = 2 ** 21; // bytes that one picture carries
const HEADER = 4; // bytes before them: the number of finished steps

const SHADERS = `
  @group(0) @binding(0) var<storage> words: array<u32>;
  @group(0) @binding(1) var<uniform> width: u32;

  @vertex
  fn cover(@builtin(vertex_index) corner: u32) -> @builtin(position) vec4f {
    return vec4f(f32(corner & 1u) * 4.0 - 1.0, f32(corner >> 1u) * 4.0 - 1.0, 0.0, 1.0);
  }

  @fragment
  fn colors(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let color = unpack4x8unorm(words[u32(at.y) * width + u32(at.x)]);
    return vec4f(color.rgb * color.a, color.a);
  }

  // Two bytes a pixel, since canvases round what is not opaque. Blue checks them: against fingerprinting, some
  // browsers add noise to what a page reads.
  @fragment
  fn bytes(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let i = u32(at.y) * width + u32(at.x);
    let pair = extractBits(words[i / 2u], i % 2u * 16u, 16u);
    let check = (i + 37u * (pair & 0xffu) + 101u * (pair >> 8u)) & 0xffu;
    return unpack4x8unorm(pair | (check << 16u) | 0xff000000u);
  }`;

/** Unpack what the `bytes` shader drew. False if a pixel fails its check. */
function decode(pixels, first, target) {
  let wrong = 0;
  for (let at = 0, i = first; at < target.length; i++) {
    const low = (target[at++] = pixels[4 * i]);
    const high = (target[at++] = pixels[4 * i + 1]);
    wrong |= ((i + 37 * low + 101 * high) & 0xff) ^ pixels[4 * i + 2];
  }
  return wrong === 0;
}

/** A WebGPU canvas, and the fragment shader that fills it from a buffer. */
class Easel {
  constructor(device, entryPoint) {
    this.device = device;
    this.canvas = new OffscreenCanvas(1, 1);
    this.context = this.canvas.getContext("webgpu");
    const format = navigator.gpu.getPreferredCanvasFormat();
    this.context.configure({ device, format, alphaMode: "premultiplied" });
    const module = device.createShaderModule({ code: SHADERS });
    const fragment = { module, entryPoint, targets: [{ format }] };
    this.pipeline = device.createRenderPipeline({ layout: "auto", vertex: { module }, fragment });
    this.width = device.createBuffer({ size: 4, usage: GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST });
  }

  paint(encoder, binding, width, height) {
    if (this.canvas.width !== width || this.canvas.height !== height) Object.assign(this.canvas, { width, height });
    this.device.queue.writeBuffer(this.width, 0, Uint32Array.of(width));
    const view = this.context.getCurrentTexture().createView();
    const pass = encoder.beginRenderPass({ colorAttachments: [{ view, loadOp: "clear", storeOp: "store" }] });
    const entries = [binding, { buffer: this.width }].map((resource, binding) => ({ binding, resource }));
    pass.setPipeline(this.pipeline);
    pass.setBindGroup(0, this.device.createBindGroup({ layout: this.pipeline.getBindGroupLayout(0), entries }));
    pass.draw(3);
    pass.end();
  }
}

class Canvases {
  constructor(gpu) {
    this.gpu = gpu;
    this.device = gpu.device;
  }

  /** Fill `bytes`, a Python buffer, at once. Gives a failure, if there is one. */
  read(id, offset, bytes) {
    const { gpu, device } = this;
    try {
      this.byteEasel ??= new Easel(device, "bytes");
      this.reader ??= new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
      this.chunk ??= device.createBuffer({
        size: HEADER + CHUNK,
        usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_DST,
      });
      return gpu.borrow(bytes, "u8", (target) => {
        let failure = gpu.lost() ?? gpu.era.failure;
        for (let at = 0; at < target.length && !failure; at += CHUNK) {
          failure = this.readChunk(gpu.objects.get(id).buffer, offset + at, target.subarray(at, at + CHUNK));
        }
        return failure;
      });
    } catch (error) {
      return { kind: "blind", message: error.message };
    }
  }

  readChunk(buffer, offset, target) {
    const { gpu, device, reader } = this;
    const count = (HEADER + target.length) / 2;
    const [width, height] = [ROW, Math.ceil(count / ROW)];
    // A step of its own, so that the count says whether this copy ran too.
    const copying = device.createCommandEncoder();
    copying.copyBufferToBuffer(buffer, offset, this.chunk, HEADER, target.length);
    const step = gpu.step;
    gpu.finishStep(copying);

    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(gpu.progress, 0, this.chunk, 0, HEADER);
    this.byteEasel.paint(encoder, { buffer: this.chunk }, width, height);
    device.queue.submit([encoder.finish()]);
    Object.assign(reader.canvas, { width, height }); // which also clears it
    reader.drawImage(this.byteEasel.canvas, 0, 0);
    const pixels = reader.getImageData(0, 0, width, height).data;

    const finished = new Uint32Array(1);
    if (!decode(pixels, 0, new Uint8Array(finished.buffer)) || !decode(pixels, HEADER / 2, target)) {
      return { kind: "blind", message: "it gave back other pixels than were drawn" };
    }
    if (finished[0] !== step) return gpu.fail(finished[0] + 1, "unexplained", "");
  }

  /** Draw a buffer of RGBA rows on a 2D context. The pixels stay on the GPU. */
  draw(id, width, height, context) {
    const failure = this.gpu.lost() ?? this.gpu.era.failure;
    if (failure) return failure;
    this.colorEasel ??= new Easel(this.device, "colors");
    const encoder = this.device.createCommandEncoder();
    const binding = { buffer: this.gpu.objects.get(id).buffer, size: 4 * width * height };
    this.colorEasel.paint(encoder, binding, width, height);
    this.gpu.finishStep(encoder);
    context.drawImage(this.colorEasel.canvas, 0, 0);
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
    this.gpu.finishStep(encoder);
    texture.destroy();
    return true;
  }
}

Canvases;
