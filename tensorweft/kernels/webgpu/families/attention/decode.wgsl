// Attention for a few rows, whose time goes to reading the keys and values. A workgroup takes up to four rows and a
// slice of the keys. Its invocations form groups, whose `lanes` lie side by side along the head, so loads coalesce.
// Each group runs an online softmax of its own, four keys at a time, and the groups are merged at the end. Lane n of a
// group keeps the softmax of row n, and hands the weights to the other lanes.

#include "families/attention/slices.wgsl"
#parameter rows: the rows of a workgroup
#parameter lanes: the invocations of a group, at least as many as the rows
#parameter groups: the groups of a workgroup, at least as many as the rows
#parameter head_vec4s: the vec4s that a lane has of each query and key
#parameter full_vec4s: how many of those lie within the head for every lane
#parameter sum_vec4s: the vec4s that it has of each value

// A vec4 of each lane, by group and row. The rows are an odd number of vec4s apart, and so in different banks.
var<workgroup> terms: array<array<array<vec4f, (${lanes} | 1)>, ${rows}>, ${groups}>;

// Each lane's part of the queries, which would take too many registers.
var<workgroup> queries: array<array<vec4f, ((${rows} * ${head_vec4s}) | 1)>, ${lanes}>;

struct Update {
  weights: vec4f,
  // What the sums so far are multiplied by.
  factor: f32,
  maximum: f32,
  total: f32,
}

var<workgroup> updates: array<array<Update, ${rows}>, ${groups}>;

fn kernel_main(group_id: u32, local_id: u32) {
  origin = offsets_of(group_id);
  let first_row = origin.row + params.first_row;
  let lane = local_id % ${lanes}u;
  let group = local_id / ${lanes}u;
  #for vector in head_vec4s
  let has_column_${vector} = (${vector} < ${full_vec4s}) | (4u * (lane + ${vector}u * ${lanes}u) < params.q_size);
  let k_column_${vector} = min(4u * (lane + ${vector}u * ${lanes}u), params.q_size - 4u);
  #end
  #for vector in sum_vec4s
  let v_column_${vector} = min(4u * (lane + ${vector}u * ${lanes}u), params.v_size - 4u);
  #end
  var most_seen = 0u;
  #for row in rows
  most_seen = max(most_seen, keys_seen_by(first_row + ${row}u));
    #if has_mask
  let mask_at_${row} = mask_row(first_row + ${row}u);
    #end
    #for vector in sum_vec4s
  var sums_${row}_${vector} = vec4f();
    #end
  #end
  if (group < ${rows}u) {
  #for vector in head_vec4s
    queries[lane][group * ${head_vec4s}u + ${vector}u] = q_vec4(q_row(first_row + group) + k_column_${vector});
  #end
  }
  workgroupBarrier();
  let seen = keys_seen_by(first_row + lane);
  var own = Update(vec4f(), 1.0, LOWEST, 0.0);

  let slice = slice_of_keys(group_id, local_id, most_seen, 4u * ${groups}u);
  for (var first = slice.x; first < slice.y; first += 4u * ${groups}u) {
    let keys = first + 4u * group + vec4u(0u, 1u, 2u, 3u);
    let within = min(keys, vec4u(slice.y - 1u));
    var is_needed = keys < vec4u(slice.y);
    #if has_mask
    var is_shown = vec4<bool>();
    var biases = vec4f();
      #for row in rows
    let biases_${row} = biases_at(mask_at_${row} + within * params.mask_stride_column);
    is_shown |= are_seen(biases_${row});
    biases = select(biases, biases_${row}, lane == ${row}u);
      #end
    is_needed &= is_shown;
    #end
    var values = array<array<vec4f, ${sum_vec4s}>, 4>();
    if (any(is_needed)) {
    #for key in 4
      #for vector in head_vec4s
      let k_${key}_${vector} = k_vec4(origin.k + within[${key}] * params.k_stride_row + k_column_${vector});
      #end
    #end
    #for row in rows
      var products_${row} = vec4f();
      #for vector in head_vec4s
      if (has_column_${vector}) {
        let query = queries[lane][${row} * ${head_vec4s} + ${vector}];
        #for key in 4
        products_${row}[${key}] = plus_dot(products_${row}[${key}], query, k_${key}_${vector});
        #end
      }
      #end
      terms[group][${row}][lane] = products_${row};
    #end
      // The values take the keys' registers, and arrive while the weights are computed.
    #for key in 4
      #for vector in sum_vec4s
      values[${key}][${vector}] = v_vec4(origin.v + within[${key}] * params.v_stride_row + v_column_${vector});
      #end
    #end
    }
    workgroupBarrier();
    if (any(is_needed) && lane < ${rows}u) {
      var scores = vec4f();
    #for other in lanes
      scores += terms[group][lane][${other}];
    #end
      scores *= bitcast<f32>(params.scale);
    #if has_mask
      scores = biased(scores, biases);
    #end
      scores = only(scores, keys < vec4u(min(seen, slice.y)));
      let raised = max(max(own.maximum, max(scores.x, scores.y)), max(scores.z, scores.w));
      let factor = weight_of(own.maximum - raised);
      let weights = weights_of(scores - raised);
      own = Update(weights, factor, raised, own.total * factor + dot(weights, vec4f(1.0)));
      updates[group][lane] = own;
    }
    workgroupBarrier();
    if (any(is_needed)) {
    #for key in 4
      #for vector in sum_vec4s
      values[${key}][${vector}] = select(vec4f(), values[${key}][${vector}], is_needed[${key}]);
      #end
    #end
    #for row in rows
      let update_${row} = updates[group][${row}];
      #for vector in sum_vec4s
      sums_${row}_${vector} *= update_${row}.factor;
        #for key in 4
      sums_${row}_${vector} += update_${row}.weights[${key}] * values[${key}][${vector}];
        #end
      #end
    #end
    }
  }

  // Group n merges row n.
  let row = min(group, ${rows}u - 1u);
  workgroupBarrier();
  if (lane < ${rows}u) { updates[group][lane] = own; }
  workgroupBarrier();
  var maximum = LOWEST;
  for (var other = 0u; other < ${groups}u; other++) { maximum = max(maximum, updates[other][row].maximum); }
  #for vector in sum_vec4s
  workgroupBarrier();
    #for row in rows
  terms[group][${row}][lane] = sums_${row}_${vector};
    #end
  workgroupBarrier();
  if (group < ${rows}u) {
    var sums = vec4f();
    var total = 0.0;
    for (var other = 0u; other < ${groups}u; other++) {
      let factor = weight_of(updates[other][row].maximum - maximum);
      sums += factor * terms[other][row][lane];
      total += factor * updates[other][row].total;
    }
    store_sums(first_row + row, 4u * (lane + ${vector}u * ${lanes}u), sums, maximum, total);
  }
  #end
}
