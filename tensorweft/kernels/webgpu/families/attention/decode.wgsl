// Attention for a few rows, whose time goes to reading the keys and values. A workgroup takes up to four rows and a
// slice of the keys. Its invocations form groups, whose `lanes` lie side by side along the head, so loads coalesce.
// Each group runs an online softmax of its own, four keys at a time, and the groups are merged at the end.

#include "families/attention/slices.wgsl"
#parameter rows: the rows of a workgroup
#parameter lanes: the invocations of a group
#parameter groups: the groups of a workgroup, at least as many as the rows
#parameter head_vec4s: the vec4s that a lane has of each query and key
#parameter sum_vec4s: the vec4s that it has of each value

// A vec4 for each row, group and lane. The groups are an odd number of vec4s apart, and so in different banks.
const PITCH = ${lanes}u | 1u;
var<workgroup> exchanged: array<vec4f, ${rows}u * ${groups}u * PITCH>;

fn place(row: u32, group: u32, lane: u32) -> u32 { return (row * ${groups}u + group) * PITCH + lane; }

fn kernel_main(group_id: u32, local_id: u32) {
  origin = offsets_of(group_id);
  let first_row = origin.row + params.first_row;
  let lane = local_id % ${lanes}u;
  let group = local_id / ${lanes}u;
  #for vector in head_vec4s
  let k_column_${vector} = 4u * (lane + ${vector}u * ${lanes}u);
  let has_column_${vector} = k_column_${vector} < params.q_size;
  let along_${vector} = min(k_column_${vector}, params.q_size - 4u);
  #end
  var most_seen = 0u;
  #for row in rows
  let seen_${row} = keys_seen_by(first_row + ${row}u);
  most_seen = max(most_seen, seen_${row});
    #if has_mask
  let mask_at_${row} = mask_row(first_row + ${row}u);
    #end
    #for vector in head_vec4s
  let q_${row}_${vector} = q_vec4(q_row(first_row + ${row}u) + along_${vector});
    #end
    #for vector in sum_vec4s
  var sums_${row}_${vector} = vec4f();
    #end
  var maximum_${row} = LOWEST;
  var total_${row} = 0.0;
  #end

  let slice = slice_of_keys(group_id, local_id, most_seen, 4u * ${groups}u);
  for (var first = slice.x; first < slice.y; first += 4u * ${groups}u) {
    let keys = first + 4u * group + vec4u(0u, 1u, 2u, 3u);
    let within = min(keys, vec4u(slice.y - 1u));
    var is_needed = vec4<bool>();
    #for row in rows
    var sees_${row} = keys < vec4u(min(seen_${row}, slice.y));
      #if has_mask
    let biases_${row} = biases_at(mask_at_${row} + within * params.mask_stride_column);
    sees_${row} &= are_seen(biases_${row});
      #end
    is_needed |= sees_${row};
    var products_${row} = vec4f();
    #end
    var values = array<array<vec4f, ${sum_vec4s}>, 4>();
    if (any(is_needed)) {
      // All the loads come first, so that they wait for memory together.
    #for key in 4
      #for vector in head_vec4s
      let k_${key}_${vector} = k_vec4(origin.k + within[${key}] * params.k_stride_row + along_${vector});
      #end
      #for vector in sum_vec4s
      values[${key}][${vector}] = v_vec4(
        origin.v + within[${key}] * params.v_stride_row + min(4u * (lane + ${vector}u * ${lanes}u), params.v_size - 4u)
      );
      #end
    #end
    #for vector in head_vec4s
      #for row in rows
      var with_${row}_${vector} = products_${row};
        #for key in 4
      with_${row}_${vector}[${key}] = plus_dot(products_${row}[${key}], q_${row}_${vector}, k_${key}_${vector});
        #end
      products_${row} = select(products_${row}, with_${row}_${vector}, has_column_${vector});
      #end
    #end
    }
    workgroupBarrier();
    #for row in rows
    exchanged[place(${row}u, group, lane)] = products_${row};
    #end
    workgroupBarrier();
    if (any(is_needed)) {
    #for row in rows
      var scores_${row} = vec4f();
    #end
      for (var other = 0u; other < params.lanes; other += 2u) {
    #for row in rows
        scores_${row} += exchanged[place(${row}u, group, other)] + exchanged[place(${row}u, group, other + 1u)];
    #end
      }
    #for key in 4
      #for vector in sum_vec4s
      values[${key}][${vector}] = select(vec4f(), values[${key}][${vector}], is_needed[${key}]);
      #end
    #end
    #for row in rows
      {
        var scores = scores_${row} * bitcast<f32>(params.scale);
      #if has_mask
        scores += biases_${row};
      #end
        scores = only(scores, sees_${row});
        let raised = max(max(maximum_${row}, max(scores.x, scores.y)), max(scores.z, scores.w));
        let factor = weights_of(vec4f(maximum_${row} - raised)).x;
        let weights = weights_of(scores - raised);
        maximum_${row} = raised;
        total_${row} = total_${row} * factor + dot(weights, vec4f(1.0));
      #for vector in sum_vec4s
        sums_${row}_${vector} *= factor;
        #for key in 4
        sums_${row}_${vector} += weights[${key}] * values[${key}][${vector}];
        #end
      #end
      }
    #end
    }
  }

  // Group number n merges row n.
  let row = min(group, ${rows}u - 1u);
  workgroupBarrier();
  #for row in rows
  exchanged[place(${row}u, group, lane)] = vec4f(maximum_${row}, total_${row}, 0.0, 0.0);
  #end
  workgroupBarrier();
  #for row in rows
  var overall_${row} = LOWEST;
  #end
  var maximum = LOWEST;
  for (var other = 0u; other < ${groups}u; other++) {
  #for row in rows
    overall_${row} = max(overall_${row}, exchanged[place(${row}u, other, 0u)].x);
  #end
    maximum = max(maximum, exchanged[place(row, other, 0u)].x);
  }
  var total = 0.0;
  for (var other = 0u; other < ${groups}u; other++) {
    let partial = exchanged[place(row, other, 0u)];
    total += partial.y * weights_of(vec4f(partial.x - maximum)).x;
  }
  #for vector in sum_vec4s
  workgroupBarrier();
    #for row in rows
  exchanged[place(${row}u, group, lane)] = sums_${row}_${vector} * weights_of(vec4f(maximum_${row} - overall_${row}));
    #end
  workgroupBarrier();
  if (group < ${rows}u) {
    var sums = vec4f();
    for (var other = 0u; other < ${groups}u; other++) { sums += exchanged[place(row, other, lane)]; }
    store_sums(first_row + row, 4u * (lane + ${vector}u * ${lanes}u), sums, maximum, total);
  }
  #end
}
