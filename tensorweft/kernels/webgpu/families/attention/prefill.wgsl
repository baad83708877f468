// Flash attention. A workgroup takes 64 rows, a slice of the keys and some columns of the values. For each tile of 64
// keys it computes the scores, rescales its sums once, and adds the weighted values.

#include "families/attention/tiles.wgsl"
#include "families/attention/slices.wgsl"
#parameter sum_vec4s: the vec4s that an invocation has of each output row

// Makes each invocation's value visible to the lanes of its group, as `from_lane`.
fn share(value: vec4f) {
  workgroupBarrier();
  tiles[lane * 17u + group] = value;
  workgroupBarrier();
}

fn from_lane(other: u32) -> vec4f { return tiles[other * 17u + group]; }

fn kernel_main(group_id: u32, local_id: u32) {
  start_task(group_id, local_id);
  let rows = own_rows();
  let seen = vec4u(keys_seen_by(rows.x), keys_seen_by(rows.y), keys_seen_by(rows.z), keys_seen_by(rows.w));
  let slice = slice_of_keys(group_id, local_id, max(max(seen.x, seen.y), max(seen.z, seen.w)), 64u);
  var maximum = vec4f(LOWEST);
  var own_total = vec4f();
  for (var first = slice.x; first < slice.y; first += 64u) {
    #if has_mask
    if (workgroup_max(u32(mask_shows_any(first, slice.y)), local_id) == 0u) { continue; }
    #end
    var tile = q_times_k(first, slice.y);
    var raised = maximum;
    #for column in columns
    tile[${column}] *= bitcast<f32>(params.scale);
      #if has_mask
    tile[${column}] = biased(tile[${column}], biases_of(own_column(first, ${column}u), slice.y));
      #end
    tile[${column}] = only(tile[${column}], vec4u(own_column(first, ${column}u)) < min(seen, vec4u(slice.y)));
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
  for (var row = rows.x; row < min(rows.x + 4u, params.rows); row++) {
    #for vector in sum_vec4s
    store_sums(row, origin.column + 4u * own_column(0u, ${vector}u), out_sums[0][${vector}], maximum.x, total.x);
    #end
    out_sums = array(out_sums[1], out_sums[2], out_sums[3], out_sums[3]);
    maximum = maximum.yzww;
    total = total.yzww;
  }
}
