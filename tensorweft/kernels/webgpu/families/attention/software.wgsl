// Attention with an online softmax. A task is some queries, one slice of the keys, and some columns of the values.
// Everything is unrolled, since compilers move an array out of registers if a variable indexes it.

#parameter vec4_operands: the names of the operands that are loaded as vec4s
#parameter rows: the queries of one invocation
#parameter row_pairs: each of those rows, with the next
#parameter query_vec4s: the vec4s of a query that stay in registers: all, or 0 to load them again for each key
#parameter sum_vec4s: the vec4s of each output row that this invocation sums
#parameter lanes: the lanes of a subgroup that load each key and value together, or 1
#parameter shared_loads: for k and v, the name, the last vec4 of a row, the vec4s that lane 0 loads, and all vec4s
#parameter is_partial: whether the keys are split, so that merge.wgsl normalizes the sums
#parameter has_lengths: whether an operand `lengths` says how many keys each query sees
#parameter has_mask: whether there is an operand `mask`
#parameter mask_is_bool: whether that selects scores, and is not added to them

#for name in vec4_operands
fn ${name}_vec4(at: u32) -> vec4f {
  let values = ${name}_load4(at);
  return vec4f(values[0], values[1], values[2], values[3]);
}
#end

fn store_vec4(at: u32, values: vec4f) { out_store4(at, array(values.x, values.y, values.z, values.w)); }

#if has_subgroups
fn from_lane(values: vec4f, lane: u32) -> vec4f { return subgroupShuffle(values, lane); }
#else
fn from_lane(values: vec4f, lane: u32) -> vec4f { return values; }
#end

// Adds a score to a row's running maximum and total weight. Returns the factor that rescales the sums so far, and the
// score's own weight. One of the two is 1.
fn update_softmax(score: f32, maximum: ptr<function, f32>, total: ptr<function, f32>) -> vec2f {
  let rises = score > *maximum;
  let smaller = exponential(-magnitude(score - *maximum));
  let factors = select(vec2f(1.0, smaller), vec2f(smaller, 1.0), rises);
  *maximum = select(*maximum, score, rises);
  *total = *total * factors.x + factors.y;
  return factors;
}

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * ${workgroup_size}u + local_id;
  #if has_subgroups
  let lane = subgroup.lane;
  #else
  let lane = 0u;
  if (task >= params.tasks) { return; }
  #end
  let offsets = offsets_of(task);
  let available = min(params.slice_keys, params.keys - offsets.start);
  var count = 0u;
  #for row in rows
  let row_${row} = min(offsets.row + ${row}u, params.queries - 1u);
    #if has_lengths
  let length_${row} = u32(max(lengths_load(offsets.lengths + row_${row} * params.lengths_stride_row), 0));
  let seen_${row} = min(available, length_${row} - min(length_${row}, offsets.start));
    #else
  let seen_${row} = available;
    #end
  count = max(count, seen_${row});
  let q_at_${row} = offsets.q + row_${row} * params.q_stride_row;
    #for vector in query_vec4s
  let q_${row}_${vector} = q_vec4(q_at_${row} + 4u * ${vector}u);
    #end
    #for vector in sum_vec4s
  var sum_${row}_${vector} = vec4f();
    #end
  var maximum_${row} = -0x1.fffffep127f;
  var total_${row} = 0.0;
  #end
  #if has_subgroups
  count = subgroupMax(count);
  #end

  for (var key = 0u; key < count; key++) {
    let k_at = offsets.k + key * params.k_stride_row;
    let v_at = offsets.v + key * params.v_stride_row;
    #for name, last, firsts, vectors in shared_loads
    let ${name}_share = array(
      #for first in firsts
      ${name}_vec4(${name}_at + 4u * min(${first}u + lane, ${last}u)),
      #end
    );
      #for vector in vectors
    let ${name}_${vector} = from_lane(${name}_share[${vector} / ${lanes}], ${vector}u % ${lanes}u);
      #end
    #end
    #for row in rows
    var products_${row} = vec4f();
      #if query_vec4s
        #for vector in query_vec4s
    products_${row} += q_${row}_${vector} * k_${vector};
        #end
      #else
    for (var d = 0u; d < params.head_size; d += 4u) { products_${row} += q_vec4(q_at_${row} + d) * k_vec4(k_at + d); }
      #end
    var score_${row} = dot(products_${row}, vec4f(1.0)) * bitcast<f32>(params.scale);
      #if has_mask
    let mask_${row} = mask_load(offsets.mask + row_${row} * params.mask_stride_row + key * params.mask_stride_key);
        #if mask_is_bool
    score_${row} = select(-infinity(), score_${row}, mask_${row});
        #else
    score_${row} += mask_${row};
        #end
      #end
    let factors_${row} =
      update_softmax(select(-infinity(), score_${row}, key < seen_${row}), &maximum_${row}, &total_${row});
    #end
    #for vector in sum_vec4s
      #for row in rows
    sum_${row}_${vector} = sum_${row}_${vector} * factors_${row}.x + v_${vector} * factors_${row}.y;
      #end
    #end
  }

  // Each iteration stores the first row and moves the others up, which compiles much faster than a store for each.
  for (var row = offsets.row; row < min(offsets.row + ${rows}u, params.queries); row++) {
    let at = offsets.out + row * params.out_stride_row;
    #if is_partial
    let factor = 1.0;
    if (offsets.column == 0u) { store_vec4(at + params.value_size, vec4f(maximum_0, total_0, 0.0, 0.0)); }
    #else
    let factor = softmax_factor(maximum_0, total_0);
    #end
    #for vector in sum_vec4s
    store_vec4(at + 4u * ${vector}u, sum_0_${vector} * factor);
    #end
    #for row, next in row_pairs
    maximum_${row} = maximum_${next};
    total_${row} = total_${next};
      #for vector in sum_vec4s
    sum_${row}_${vector} = sum_${next}_${vector};
      #end
    #end
  }
}
