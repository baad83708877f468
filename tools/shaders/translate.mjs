// naga, the compiler of wgpu and Firefox. Each line of input is a JSON [language, WGSL], and gets a line [text, error].
import { createInterface } from "node:readline";
import { parseWgsl, validate, writeHlsl, writeMsl } from "naga-wasm";

// Native wgpu does not zero workgroup memory.
const ZEROING = /(?<=void main\(.*\)\s*\{\s*)if \(\w+ == 0\) \{[^}]*\}\s*GroupMemoryBarrierWithGroupSync\(\);/;

const WRITERS = {
  "HLSL 5.1": (module, info) => writeHlsl(module, info, { shaderModel: "5_1" }).replace(ZEROING, ""),
  "HLSL 6.2": (module, info) => writeHlsl(module, info, { shaderModel: "6_2" }).replace(ZEROING, ""),
  MSL: (module, info) => writeMsl(module, info, { langVersion: [2, 4] }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [language, source] = JSON.parse(line);
  let module, info;
  try {
    module = parseWgsl(source);
    info = validate(module);
    console.log(JSON.stringify([WRITERS[language](module, info), ""]));
  } catch (error) {
    console.log(JSON.stringify(["", error.formatted ?? String(error)]));
  } finally {
    info?.free();
    module?.free();
  }
}
