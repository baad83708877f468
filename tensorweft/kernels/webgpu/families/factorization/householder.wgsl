// Householder reflections by a team. A reflector's vector replaces its column below the diagonal. The including
// template defines `keep_product`.

#include "families/factorization/team.wgsl"
#include "families/factorization/reflector.wgsl"

// A sum of squares, and the exponent that the elements were scaled by. `reflect_columns` keeps a `Number` in it.
alias Accumulator = vec2f;

fn combine(a: Accumulator, b: Accumulator) -> Accumulator {
  let exponent = max(a.y, b.y);
  let shifts = max(2 * vec2i(vec2f(a.y, b.y) - exponent), vec2i(-200));
  return vec2f(scale(a.x, shifts.x) + scale(b.x, shifts.y), exponent);
}

// The norm of column k below the diagonal.
fn tail_norm_of(k: u32) -> f32 {
  var largest = 0u;
  for (var first = k + 1u; first < params.rows; first += params.team) {
    if (first + lane < params.rows) { largest = max(largest, size_bits(element(first + lane, k))); }
  }
  let exponent = exponent_of(largest);
  var total = 0.0;
  for (var first = k + 1u; first < params.rows; first += params.team) {
    if (first + lane < params.rows) {
      let x = as_pair(scaled(element(first + lane, k), -exponent));
      total += dot(x, x);
    }
  }
  let whole = team_reduce(vec2f(total, f32(exponent)));
  return scale(square_root(whole.x), i32(whole.y));
}

// Replace column k by beta and the reflector's vector, and return tau.
fn make_reflector(k: u32) -> Number {
  let head = element(k, k);
  let reflector = reflector_of(head, tail_norm_of(k));
  for (var first = k; first < params.rows; first += params.team) {
    let i = first + lane;
    if (i < params.rows) {
      set_element(i, k, select(vector_element(reflector, element(i, k)), reflector.beta, i == k));
    }
  }
  team_barrier();
  return reflector.tau;
}

// The product of vector k with column j, over one slice of the rows: every `slices`-th. Four loads are under way at
// once.
fn partial_product(k: u32, j: u32, slice: u32, slices: u32) -> Number {
  #for n in 4
  var sum_${n} = Number();
  #end
  var i = k + 1u + slice;
  for (; i + 3u * slices < params.rows; i += 4u * slices) {
    #for n in 4
    sum_${n} += times(conjugated(element(i + ${n}u * slices, k)), element(i + ${n}u * slices, j));
    #end
  }
  for (; i < params.rows; i += slices) { sum_0 += times(conjugated(element(i, k)), element(i, j)); }
  if (slice == 0u) { sum_3 += element(k, j); }
  return (sum_0 + sum_1) + (sum_2 + sum_3);
}

fn reflected(i: u32, k: u32, j: u32, tau: Number, product: Number) -> Number {
  return element(i, j) - times(times(element(i, k), tau), product);
}

// Reflect the same slice of column j, given that whole product.
fn reflect_slice(k: u32, j: u32, tau: Number, product: Number, slice: u32, slices: u32) {
  if (slice == 0u) { set_element(k, j, element(k, j) - times(tau, product)); }
  var i = k + 1u + slice;
  for (; i + 3u * slices < params.rows; i += 4u * slices) {
    #for n in 4
    let x_${n} = reflected(i + ${n}u * slices, k, j, tau, product);
    #end
    #for n in 4
    set_element(i + ${n}u * slices, j, x_${n});
    #end
  }
  for (; i < params.rows; i += slices) { set_element(i, j, reflected(i, k, j, tau, product)); }
}

// Apply reflector k to the columns from `start` to `stop`. Those before k hold earlier vectors, and only give their
// products with this one to `keep_product`. Neighbouring invocations take neighbouring columns, and if the team is
// wider than the columns, it also divides the rows into slices.
fn reflect_columns(offsets: Offsets, k: u32, tau: Number, start: u32, stop: u32) {
  let span = min(uniforms.team, 1u << (32u - countLeadingZeros(max(stop - start, 1u) - 1u)));
  let slices = params.team / span;
  let slice = lane / span;
  for (var first = start; first < stop; first += span) {
    let j = first + lane % span;
    let is_active = (j < stop) & (j != k) & (slice < slices);
    var product = Number();
    if (is_active) { product = partial_product(k, j, slice, slices); }
    #if is_cooperative
    partials[own_id] = as_pair(product);
    workgroupBarrier();
    if (is_active) {
      product = Number();
      for (var n = 0u; n < slices; n++) { product += from_pair(partials[own_id + (n - slice) * span]); }
    }
    #end
    if (is_active & (j > k)) { reflect_slice(k, j, tau, product, slice, slices); }
    if (is_active & (j < k) & (slice == 0u)) { keep_product(offsets, k, j, product); }
    team_barrier();
  }
}
