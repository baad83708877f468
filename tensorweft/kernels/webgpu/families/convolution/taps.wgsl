// Which taps of a window meet elements of the input, or its padding, along each spatial axis. Where the input is
// spread, the others would fall between two elements, and are skipped. See `Axis` in kernels/_shared/convolution.py.
// The functions read `uniforms`, so that their results may bound a loop that has barriers.

#parameter plain_axes: the axes along which the input is not spread
#parameter spread_axes: each other axis, its spread, the greatest divisor that this has in common with the dilation, the
//   period of its taps, and the inverse of dilation / common modulo that period

struct Taps {
  first: u32,
  count: u32,
  // The coordinate in the input that the first meets. In the padding before the input it wraps around.
  start: u32,
}

#for axis in plain_axes
fn taps_along_${axis}(position: u32) -> Taps {
  return Taps(0u, uniforms.window_${axis}, position * uniforms.stride_${axis} - uniforms.before_${axis});
}
#end

#for axis, spread, common, period, inverse in spread_axes
fn taps_along_${axis}(position: u32) -> Taps {
  let origin = position * uniforms.stride_${axis} - uniforms.before_${axis};
  // The first element at or after the origin of the window, and how far after.
  let is_before = i32(origin) <= 0;
  let next = select((origin + ${spread}u - 1u) / ${spread}u, 0u - (0u - origin) / ${spread}u, is_before);
  let distance = next * ${spread}u - origin;
  let first = distance / ${common}u * ${inverse}u % ${period}u;
  let meets = distance % ${common}u == 0u && first < uniforms.window_${axis};
  let count = (uniforms.window_${axis} - first + ${period}u - 1u) / ${period}u;
  return Taps(first, select(0u, count, meets), next + (first * uniforms.dilation_${axis} - distance) / ${spread}u);
}
#end
