// Flash attention. A workgroup takes 64 rows, a slice of the keys and some columns of the values. For each tile of 64
// keys it computes the scores, rescales its sums once, and adds the weighted values.

#include "families/attention/tiles.wgsl"
#include "families/attention/slices.wgsl"
#parameter sum_vec4s: the vec4s that an invocation has of each output row

// Makes each invocation's value visible to the lanes of its group, as `from_lane`.
fn share(value: vec4f) {
  workgroupBarrier();
  blocks[lane / 4u * 16u + group][lane % 4u] = value;
  workgroupBarrier();
}

fn from_lane(other: u32) -> vec4f { return blocks[other / 4u * 16u + group][other % 4u]; }

fn keys_seen(rows: vec4u) -> vec4u {
  return vec4u(keys_seen_by(rows.x), keys_seen_by(rows.y), keys_seen_by(rows.z), keys_seen_by(rows.w));
}

fn kernel_main(group_id: u32, local_id: u32) {
  start_task(group_id, local_id);
  let seen = keys_seen_by(origin.row + local_id % 64u);
  let slice = slice_of_keys(group_id, local_id, seen, 64u);
  #if has_lengths
  let seen_by_all = min(~workgroup_max(~seen, local_id), slice.y);
  #else
  let seen_by_all = slice.y;
  #end
  var maximum = vec4f(LOWEST);
  var own_total = vec4f();
  for (var first = slice.x; first < slice.y; first += 64u) {
    #if has_mask
    if (workgroup_max(u32(mask_shows_any(first, slice.y)), local_id) == 0u) { continue; }
    #end
    var tile = q_times_k(first, slice.y);
    #for column in columns
    tile[${column}] *= bitcast<f32>(params.scale);
      #if has_mask
    tile[${column}] = biased(tile[${column}], biases_of(own_column(first, ${column}u), slice.y));
      #end
    #end
    if (first + 64u > seen_by_all) {
      let ends = min(keys_seen(own_rows()), vec4u(slice.y));
    #for column in columns
      tile[${column}] = only(tile[${column}], vec4u(own_column(first, ${column}u)) < ends);
    #end
    }
    var raised = maximum;
    #for column in columns
    raised = max(raised, tile[${column}]);
    #end
    share(raised);
    #for other in lanes
    raised = max(raised, from_lane(${other}u));
    #end
    let factors = weights_of(maximum - raised);
    maximum = raised;
    own_total *= factors;
    #for column in columns
    tile[${column}] = weights_of(tile[${column}] - maximum);
    own_total += tile[${column}];
    #end
    #for row in 4
      #for vector in sum_vec4s
    out_sums[${row}][${vector}] *= factors[${row}];
      #end
    #end
    add_to_out(tile, first, slice.y);
  }

  share(own_total);
  var total = vec4f();
  #for other in lanes
  total += from_lane(${other}u);
  #end
  // Each iteration stores the first row and moves the others up, which compiles much faster than a store for each.
  for (var row = own_rows().x; row < min(own_rows().x + 4u, params.rows); row++) {
    #for vector in sum_vec4s
    store_sums(row, origin.column + 4u * own_column(0u, ${vector}u), out_sums[0][${vector}], maximum.x, total.x);
    #end
    out_sums = array(out_sums[1], out_sums[2], out_sums[3], out_sums[3]);
    maximum = maximum.yzww;
    total = total.yzww;
  }
}
