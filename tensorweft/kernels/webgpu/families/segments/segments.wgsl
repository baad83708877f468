// Each invocation takes one chunk of the entries, for one tile of the columns, and totals the runs in it.
// It owns the rows of the runs that begin after its first entry. Its first run may be shared, so that goes to a carry.

#if quads
alias Lanes = array<${type}, 4>;
#else
alias Lanes = array<${type}, 1>;
#end

fn combine(a: ${type}, b: ${type}) -> ${type} { return ${combination}; }
fn times(a: ${type}, b: ${type}) -> ${type} { return ${product}; }

fn combined(before: Lanes, more: Lanes) -> Lanes {
  return Lanes(
    #for lane in width
    combine(before[${lane}], more[${lane}]),
    #end
  );
}

fn scaled(factor: ${type}, terms: Lanes) -> Lanes {
  return Lanes(
    #for lane in width
    times(factor, terms[${lane}]),
    #end
  );
}

fn nothing() -> Lanes {
  return Lanes(
    #for lane in width
    ${identity},
    #end
  );
}

#for name in loaded
  #if quads
fn ${name}_lanes(at: u32, group: u32) -> Lanes { return ${name}_load4(at + 4u * group); }
  #else
fn ${name}_lanes(at: u32, group: u32) -> Lanes { return Lanes(${name}_load(at)); }
  #end
#end

#if paired
fn quad_of(two: array<${type}, 8>, first: u32) -> Lanes {
  return Lanes(two[first], two[first + 1u], two[first + 2u], two[first + 3u]);
}
#end

// The launcher may run this for several pieces of x, in order, whose totals then meet in the output.
#for name in stored
fn ${name}_merge(at: u32, group: u32, total: Lanes) {
  #if is_first_piece
  let merged = total;
  #else
  let merged = combined(${name}_lanes(at, group), total);
  #end
  #if quads
  ${name}_store4(at + 4u * group, merged);
  #else
  ${name}_store(at, merged[0]);
  #end
}
#end

fn run(group: u32, member: u32) {
  let task = group * ${workgroup}u + member;
  if (task >= params.tasks) { return; }
  let place = locate(task);
  let end = min(place.entry + params.chunk, params.entries);
  let first_held = positions_load(0u);
  #if multiplies
  let first_source = sources_load(0u);
  #end
  var i = place.entry;
  var next = u32(segments_load(i * params.segments_step));
  var is_carried = params.carried != 0u;
  while (i < end) {
    let segment = next;
    #for group in groups
    var total_${group} = nothing();
    #end
    loop {
      #if multiplies
      let source = u32(columns_load(i * params.columns_step)) - first_source;
      let value = values_load(i * params.values_step);
      if (source < params.sources) {
        let at = place.x + source * params.x_step;
        #if paired
          #for even, odd in pairs
        let two_${even} = x_load8(at + 4u * ${even}u);
        total_${even} = combined(total_${even}, scaled(value, quad_of(two_${even}, 0u)));
        total_${odd} = combined(total_${odd}, scaled(value, quad_of(two_${even}, 4u)));
          #end
        #else
          #for group in groups
        total_${group} = combined(total_${group}, scaled(value, x_lanes(at, ${group}u)));
          #end
        #end
      }
      #else
        #for group in groups
      total_${group} = combined(total_${group}, x_lanes(place.x + i * params.x_step, ${group}u));
        #end
      #end
      i++;
      next = u32(segments_load(min(i, end - 1u) * params.segments_step));
      if ((i == end) | (next != segment)) { break; }
    }
    let row = segment - first_held;
    if (row < params.held) {
      if (is_carried) {
        #for group in groups
        carries_merge(place.carries, ${group}u, total_${group});
        #end
      } else {
        #for group in groups
        out_merge(place.out + row * params.out_step, ${group}u, total_${group});
        #end
      }
    }
    is_carried = false;
  }
}
