// The gradient of attention. A workgroup owns 64 queries and sums dq over the keys, or owns 64 keys and sums dk and dv
// over the queries, so nothing needs atomics. It computes each tile's weights again, from the saved statistics:
//
//   weights = exp(scores - maximum) / total       dv = weights.T @ dy
//   slopes = weights * (dy @ v.T - sum(dy * y))   dk = scale * slopes.T @ q       dq = scale * slopes @ k

#include "families/attention/tiles.wgsl"
#parameter owns_keys: whether the rows are keys and the columns queries, and not the other way round
#parameter has_slopes: whether dq or dk is wanted
#parameter has_dv: whether dv is

// dy comes from cotangents.wgsl as bits, since a GPU may flush a small integer that passes for a float.
fn dy_bits(at: u32) -> vec4u {
  let words = dy_load4(at);
  return vec4u(words[0], words[1], words[2], words[3]);
}

fn dy_vec4(at: u32) -> vec4f { return bitcast<vec4f>(dy_bits(at)); }

// Of the four rows in one column of a tile.
struct Queries {
  maximum: vec4f,
  factor: vec4f,
  mean: vec4f,
  seen: vec4u,
}

fn queries_at(queries: vec4u, count: u32) -> Queries {
  let at = origin.dy + min(queries, vec4u(count - 1u)) * params.dy_stride_row + params.dy_size;
  var found: Queries;
  #for row in 4
  let bits_${row} = dy_bits(at[${row}]);
  found.maximum[${row}] = bitcast<f32>(bits_${row}.x);
  found.factor[${row}] = bitcast<f32>(bits_${row}.y);
  found.mean[${row}] = bitcast<f32>(bits_${row}.z);
  found.seen[${row}] = bits_${row}.w;
  #end
  found.seen = select(vec4u(), found.seen, queries < vec4u(count));
  return found;
}

fn queries_in(column: u32, end: u32) -> Queries {
  #if owns_keys
  return queries_at(vec4u(column), end);
  #else
  return queries_at(own_rows(), params.rows);
  #end
}

// They are loaded again. The zero keeps a compiler from holding them in registers since the first time.
fn means_in(column: u32, end: u32) -> vec4f {
  #if owns_keys
  return queries_at(vec4u(column + params.zero), end).mean;
  #else
  return queries_at(own_rows() + params.zero, params.rows).mean;
  #end
}

fn kernel_main(group_id: u32, local_id: u32) {
  start_task(group_id, local_id);
  let scale = bitcast<f32>(params.scale);
  #if owns_keys
  let end = uniforms.columns;
  #else
  let seen = queries_at(vec4u(origin.row + local_id % 64u), params.rows).seen.x;
  let end = workgroup_max(min(seen - min(seen, params.first_key), params.columns), local_id);
  #end
  for (var first = 0u; first < end; first += 64u) {
    #if owns_keys
    let is_reached = queries_at(vec4u(first + local_id % 64u), end).seen.x > params.first_key + origin.row;
    if (workgroup_max(u32(is_reached), local_id) == 0u) { continue; }
    #end
    #if has_mask
    if (workgroup_max(u32(mask_shows_any(first, end)), local_id) == 0u) { continue; }
    #end
    #if owns_keys
    var weights = k_times_q(first, end);
    #else
    var weights = q_times_k(first, end);
    #end
    #for column in columns
    {
      let column = own_column(first, ${column}u);
      let queries = queries_in(column, end);
      var scores = weights[${column}] * scale;
      #if has_mask
      scores = biased(scores, biases_of(column, end));
      #end
      #if owns_keys
      scores = only(scores, params.first_key + own_rows() < queries.seen);
      #else
      scores = only(scores, (vec4u(params.first_key + column) < queries.seen) & vec4(column < end));
      #end
      weights[${column}] = weights_of(scores - queries.maximum) * queries.factor;
    }
    #end
    #if has_dv
    add_to_dv(weights, first, end);
    #end
    #if has_slopes
      #if owns_keys
    var slopes = v_times_dy(first, end);
      #else
    var slopes = dy_times_v(first, end);
      #end
      #for column in columns
    slopes[${column}] -= means_in(own_column(first, ${column}u), end);
    slopes[${column}] *= weights[${column}] * scale;
      #end
      #if owns_keys
    add_to_dk(slopes, first, end);
      #else
    add_to_dq(slopes, first, end);
      #end
    #end
  }

  // Each iteration stores the first row and moves the others up, which compiles much faster than a store for each.
  for (var row = own_rows().x; row < min(own_rows().x + 4u, params.rows); row++) {
  #for name, source, vec4s in sums
    #for vector in vec4s
    {
      let column = origin.column + 4u * own_column(0u, ${vector}u);
      if (column < params.${source}_size) {
        var sums = ${name}_sums[0][${vector}];
        if (params.adds != 0u) { sums += ${name}_vec4(${name}_row(row) + column); }
        ${name}_store_vec4(${name}_row(row) + column, sums);
      }
    }
    #end
    ${name}_sums = array(${name}_sums[1], ${name}_sums[2], ${name}_sums[3], ${name}_sums[3]);
  #end
  }
}
