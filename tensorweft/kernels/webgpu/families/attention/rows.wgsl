// What the attention shaders share: addresses, masks and weights. A workgroup has one task, and owns some *rows*. They
// run over the queries and, within each query, over the heads that have the same keys.

#parameter vec4_inputs: the names of the operands that are loaded as vec4s
#parameter vec4_outputs: the names of those that are stored as vec4s
#parameter row_operands: the names of those that have the rows
#parameter folds_heads: whether several heads have the same keys
#parameter has_mask: whether there is an operand `mask`
#parameter mask_is_bool: whether that selects scores, and is not added to them

const LOWEST = -0x1.fffffep127f;

// The offsets of this workgroup's task.
var<private> origin: Offsets;

#for name in vec4_inputs
fn ${name}_vec4(at: u32) -> vec4f {
  let values = ${name}_load4(at);
  return vec4f(values[0], values[1], values[2], values[3]);
}
#end

#for name in vec4_outputs
fn ${name}_store_vec4(at: u32, values: vec4f) { ${name}_store4(at, array(values.x, values.y, values.z, values.w)); }
#end

// The address of a row. Those past the end repeat the last.
#for name in row_operands
fn ${name}_row(row: u32) -> u32 {
  let within = min(row, params.rows - 1u);
  #if folds_heads
  let query = within / params.heads;
  let head = within - query * params.heads;
  return origin.${name} + query * params.${name}_stride_row + head * params.${name}_stride_head;
  #else
  return origin.${name} + within * params.${name}_stride_row;
  #end
}
#end

#if has_mask
// What the mask adds to four scores.
fn biases_at(at: vec4u) -> vec4f {
  #if mask_is_bool
  let seen = vec4(mask_load(at.x), mask_load(at.y), mask_load(at.z), mask_load(at.w));
  return select(vec4f(-infinity()), vec4f(), seen);
  #else
  return vec4f(mask_load(at.x), mask_load(at.y), mask_load(at.z), mask_load(at.w));
  #end
}

fn are_seen(biases: vec4f) -> vec4<bool> { return bitcast<vec4u>(biases) != vec4u(0xff800000u | params.zero); }

fn biased(scores: vec4f, biases: vec4f) -> vec4f { return only(scores + biases, are_seen(biases)); }
#end

fn only(scores: vec4f, seen: vec4<bool>) -> vec4f { return select(vec4f(-infinity()), scores, seen); }

fn plus_dot(sum: f32, a: vec4f, b: vec4f) -> f32 { return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

// exp(x) for scores less their maximum. The built-in's error grows with |x| no faster than x's own rounding does, and
// it takes a fraction of the time of `exponential`.
fn weights_of(x: vec4f) -> vec4f {
  let nan = vec4(is_nan(x.x), is_nan(x.y), is_nan(x.z), is_nan(x.w));
  return select(exp(clamp(x, vec4f(-120.0), vec4f())), x, nan);
}

fn weight_of(x: f32) -> f32 { return weights_of(vec4f(x)).x; }

var<workgroup> largest_so_far: atomic<u32>;
var<workgroup> largest: u32;

// The largest of all the invocations' values. It is uniform, so barriers may depend on it.
fn workgroup_max(own: u32, local_id: u32) -> u32 {
  if (local_id == 0u) { atomicStore(&largest_so_far, 0u); }  // lavapipe may not clear workgroup memory
  workgroupBarrier();
  if (own != 0u) { atomicMax(&largest_so_far, own); }
  workgroupBarrier();
  if (local_id == 0u) { largest = atomicLoad(&largest_so_far); }
  return workgroupUniformLoad(&largest);
}
