// Everything is unrolled, since an array that is indexed by a variable leaves the registers.

#for name in quad_operands
fn ${name}_quad(at: u32) -> vec4f {
  let quad = ${name}_load4(at);
  return vec4f(quad[0], quad[1], quad[2], quad[3]);
}
#end

fn put(at: u32, quad: vec4f) { out_store4(at, array(quad.x, quad.y, quad.z, quad.w)); }

#if subgroups
fn from_lane(quad: vec4f, lane: u32) -> vec4f { return subgroupShuffle(quad, lane); }
#else
fn from_lane(quad: vec4f, lane: u32) -> vec4f { return quad; }
#end

// Takes in a score. Gives the factor for the sums so far, and the score's own weight; one of them is 1.
fn admit(score: f32, top: ptr<function, f32>, total: ptr<function, f32>) -> vec2f {
  let rises = score > *top;
  let smaller = exponential(-magnitude(score - *top));
  let factors = select(vec2f(1.0, smaller), vec2f(smaller, 1.0), rises);
  *top = select(*top, score, rises);
  *total = *total * factors.x + factors.y;
  return factors;
}

fn run(group: u32, member: u32) {
  let task = group * ${workgroup}u + member;
  #if subgroups
  let lane = subgroup.lane;
  #else
  let lane = 0u;
  if (task >= params.tasks) { return; }
  #end
  let place = locate(task);
  let available = min(params.part, params.keys - place.start);
  var count = 0u;
  #for row in rows
  let row_${row} = min(place.row + ${row}u, params.queries - 1u);
    #if has_lengths
  let length_${row} = u32(max(lengths_load(place.lengths + row_${row} * params.lengths_row_step), 0));
  let seen_${row} = min(available, length_${row} - min(length_${row}, place.start));
    #else
  let seen_${row} = available;
    #end
  count = max(count, seen_${row});
  let q_at_${row} = place.q + row_${row} * params.q_row_step;
    #for quad in held_queries
  let q_${row}_${quad} = q_quad(q_at_${row} + 4u * ${quad}u);
    #end
    #for quad in held_sums
  var sum_${row}_${quad} = vec4f();
    #end
  var top_${row} = -0x1.fffffep127f;
  var total_${row} = 0.0;
  #end
  #if subgroups
  count = subgroupMax(count);
  #end

  for (var key = 0u; key < count; key++) {
    let k_at = place.k + key * params.k_row_step;
    let v_at = place.v + key * params.v_row_step;
    #for name, last, firsts, quads in shares
    let ${name}_share = array(
      #for first in firsts
      ${name}_quad(${name}_at + 4u * min(${first}u + lane, ${last}u)),
      #end
    );
      #for quad in quads
    let ${name}_${quad} = from_lane(${name}_share[${quad} / ${crew}], ${quad}u % ${crew}u);
      #end
    #end
    #for row in rows
    var products_${row} = vec4f();
      #if held_queries
        #for quad in held_queries
    products_${row} += q_${row}_${quad} * k_${quad};
        #end
      #else
    for (var d = 0u; d < params.depth; d += 4u) { products_${row} += q_quad(q_at_${row} + d) * k_quad(k_at + d); }
      #end
    var score_${row} = dot(products_${row}, vec4f(1.0)) * bitcast<f32>(params.scale);
      #if has_mask
    let mask_${row} = mask_load(place.mask + row_${row} * params.mask_row_step + key * params.mask_key_step);
        #if mask_is_bool
    score_${row} = select(-infinity(), score_${row}, mask_${row});
        #else
    score_${row} += mask_${row};
        #end
      #end
    let factors_${row} = admit(select(-infinity(), score_${row}, key < seen_${row}), &top_${row}, &total_${row});
    #end
    #for quad in held_sums
      #for row in rows
    sum_${row}_${quad} = sum_${row}_${quad} * factors_${row}.x + v_${quad} * factors_${row}.y;
      #end
    #end
  }

  // Each turn stores the first row and moves the others up, which compiles much faster than a store for each.
  for (var row = place.row; row < min(place.row + ${rows}u, params.queries); row++) {
    let at = place.out + row * params.out_row_step;
    #if is_partial
    let factor = 1.0;
    if (place.column == 0u) { put(at + params.width, vec4f(top_0, total_0, 0.0, 0.0)); }
    #else
    let factor = softmax_factor(top_0, total_0);
    #end
    #for quad in held_sums
    put(at + 4u * ${quad}u, sum_0_${quad} * factor);
    #end
    #for row, next in row_pairs
    top_${row} = top_${next};
    total_${row} = total_${next};
      #for quad in held_sums
    sum_${row}_${quad} = sum_${next}_${quad};
      #end
    #end
  }
}
