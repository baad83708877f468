"""Probing an adapter's float16 conversions.

WGSL lets a conversion round either way, flush subnormals, and give anything on overflow, and Direct3D does round toward
zero. So a driver runs this probe as it opens, and shaders use only the conversions that gave NumPy's answers.
"""

import numpy as np

from tensorweft.kernels.webgpu.device.driver import Bytes, Float16Support

# Ties and their neighbours among normal numbers, among subnormals and at the overflow, and the special values.
_TIES = np.array(
    [1 + 2**-11, 1 + 3 * 2**-11, 2**-25, 3 * 2**-25, 2**-14 - 2**-25, 2**-15 + 2**-25, 65520, 2047.5], "f4"
)
_OTHERS = np.array([0, 1e-30, 2**-24, 65504, 65536, 1e30, np.inf, np.nan], "f4")
_SIZES = np.concatenate([_TIES, np.nextafter(_TIES, 0), np.nextafter(_TIES, np.inf), _OTHERS])
_FLOATS = np.concatenate([_SIZES, -_SIZES])
with np.errstate(all="ignore"):
    _HALVES = _FLOATS.astype(np.float16)

_INPUTS = {"floats": _FLOATS, "exact": _HALVES.astype(np.float32), "words": _HALVES, "halves": _HALVES}
_OUTPUTS = {
    "unpacked": ("f4", Float16Support.UNPACKS),
    "loaded": ("f4", Float16Support.STORES),
    "stored": ("f2", Float16Support.STORES),
    "rounded": ("f2", Float16Support.ROUNDS),
    "vectors": ("f2", Float16Support.ROUNDS),
    "repacked": ("f4", Float16Support.ROUNDS),
}
_FIELDS = {name: each.dtype for name, each in _INPUTS.items()} | {name: kind for name, (kind, _) in _OUTPUTS.items()}
_PROBE = np.dtype([(name, kind, _FLOATS.shape) for name, kind in _FIELDS.items()])

WITHOUT_F16 = """
struct Probe { floats: array<f32, 64>, exact: array<f32, 64>, words: array<u32, 64>, unpacked: array<vec2f, 32> }

@group(0) @binding(1) var<storage, read_write> probe: Probe;

@compute @workgroup_size(32)
fn main(@builtin(local_invocation_index) i: u32) {
  probe.unpacked[i] = unpack2x16float(probe.words[i]);
}
"""

WITH_F16 = """
enable f16;

struct Probe {
  floats: array<f32, 64>,
  exact: array<f32, 64>,
  words: array<u32, 32>,
  halves: array<f16, 64>,
  unpacked: array<vec2f, 32>,
  loaded: array<f32, 64>,
  stored: array<f16, 64>,
  rounded: array<f16, 64>,
  vectors: array<vec4<f16>, 16>,
  repacked: array<f32, 64>,
}

@group(0) @binding(1) var<storage, read_write> probe: Probe;

@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) i: u32) {
  probe.loaded[i] = f32(probe.halves[i]);
  probe.stored[i] = f16(probe.exact[i]);
  probe.rounded[i] = f16(probe.floats[i]);
  probe.repacked[i] = unpack2x16float(pack2x16float(vec2f(f32(f16(probe.floats[i])), 0.0))).x;
  if (i < 32u) { probe.unpacked[i] = unpack2x16float(probe.words[i]); }
  if (i < 16u) {
    let at = 4u * i;
    let four = vec4f(probe.floats[at], probe.floats[at + 1u], probe.floats[at + 2u], probe.floats[at + 3u]);
    probe.vectors[i] = vec4<f16>(four);
  }
}
"""


def probe_input() -> Bytes:
    """The probe's buffer, before one workgroup of either shader runs on it."""
    probe = np.zeros(1, _PROBE)
    for name, values in _INPUTS.items():
        probe[name] = values
    return probe.view(np.uint8)


def support_shown_by(output: Bytes) -> Float16Support:
    """The highest level whose conversions were all exact. One NaN is as good as another."""
    probe, level = output.view(_PROBE)[0], Float16Support.ROUNDS
    for name, (kind, needed_for) in _OUTPUTS.items():
        same_bits = probe[name].view(f"u{kind[1]}") == _HALVES.astype(kind).view(f"u{kind[1]}")
        if not np.where(np.isnan(_HALVES), np.isnan(probe[name]), same_bits).all():
            level = min(level, Float16Support(needed_for - 1))
    return level
