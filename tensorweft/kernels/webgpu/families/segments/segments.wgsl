// Segment reduction and sparse matmul. An invocation takes one chunk of the entries and one tile of the columns, and
// reduces each segment in it. It writes the output rows of the segments that begin after its first entry. Its first
// segment may have begun in an earlier chunk, so that result goes to a carry.

#parameter type: the WGSL type of an element
#parameter identity: the expression for the result of no elements
#parameter combination: the expression that combines `a` and `b`
#parameter multiplies: whether an entry is a value times a row of x, as in a sparse matmul
#parameter product: the expression that multiplies `a` and `b`
#parameter is_first_piece: whether the output is known to hold only the identity, and need not be read
#parameter vectorized: whether columns are moved as vec4s
#parameter width: the columns in a vector: 4 if so, else 1
#parameter vectors: the vectors in a tile
#parameter by_eight: whether x is loaded two vec4s at a time
#parameter pairs: the indices of each such two
#parameter loaded: the names of the operands that get a function `NAME_columns`
#parameter stored: the names of those that get `NAME_merge`

#if vectorized
alias Columns = array<${type}, 4>;
#else
alias Columns = array<${type}, 1>;
#end

fn combine(a: ${type}, b: ${type}) -> ${type} { return ${combination}; }
fn times(a: ${type}, b: ${type}) -> ${type} { return ${product}; }

fn combined(before: Columns, more: Columns) -> Columns {
  return Columns(
    #for lane in width
    combine(before[${lane}], more[${lane}]),
    #end
  );
}

fn scaled(factor: ${type}, terms: Columns) -> Columns {
  return Columns(
    #for lane in width
    times(factor, terms[${lane}]),
    #end
  );
}

fn identity() -> Columns {
  return Columns(
    #for lane in width
    ${identity},
    #end
  );
}

#for name in loaded
  #if vectorized
fn ${name}_columns(at: u32, vector: u32) -> Columns { return ${name}_load4(at + 4u * vector); }
  #else
fn ${name}_columns(at: u32, vector: u32) -> Columns { return Columns(${name}_load(at)); }
  #end
#end

#if by_eight
fn vec4_of(eight: array<${type}, 8>, first: u32) -> Columns {
  return Columns(eight[first], eight[first + 1u], eight[first + 2u], eight[first + 3u]);
}
#end

// The launcher may run this shader for several pieces of x in turn, so a result is combined with what is there.
#for name in stored
fn ${name}_merge(at: u32, vector: u32, acc: Columns) {
  #if is_first_piece
  let merged = acc;
  #else
  let merged = combined(${name}_columns(at, vector), acc);
  #end
  #if vectorized
  ${name}_store4(at + 4u * vector, merged);
  #else
  ${name}_store(at, merged[0]);
  #end
}
#end

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * ${workgroup_size}u + local_id;
  if (task >= params.tasks) { return; }
  let offsets = offsets_of(task);
  let end = min(offsets.entry + params.chunk, params.entries);
  let first_row = positions_load(0u);
  #if multiplies
  let first_source = sources_load(0u);
  #end
  var i = offsets.entry;
  var next = u32(segments_load(i * params.segments_stride));
  var is_carried = params.carried != 0u;
  while (i < end) {
    let segment = next;
    #for vector in vectors
    var acc_${vector} = identity();
    #end
    loop {
      #if multiplies
      let source = u32(columns_load(i * params.columns_stride)) - first_source;
      let value = values_load(i * params.values_stride);
      if (source < params.sources) {
        let at = offsets.x + source * params.x_stride;
        #if by_eight
          #for even, odd in pairs
        let eight_${even} = x_load8(at + 4u * ${even}u);
        acc_${even} = combined(acc_${even}, scaled(value, vec4_of(eight_${even}, 0u)));
        acc_${odd} = combined(acc_${odd}, scaled(value, vec4_of(eight_${even}, 4u)));
          #end
        #else
          #for vector in vectors
        acc_${vector} = combined(acc_${vector}, scaled(value, x_columns(at, ${vector}u)));
          #end
        #end
      }
      #else
        #for vector in vectors
      acc_${vector} = combined(acc_${vector}, x_columns(offsets.x + i * params.x_stride, ${vector}u));
        #end
      #end
      i++;
      next = u32(segments_load(min(i, end - 1u) * params.segments_stride));
      if ((i == end) | (next != segment)) { break; }
    }
    let row = segment - first_row;
    if (row < params.piece_rows) {
      if (is_carried) {
        #for vector in vectors
        carries_merge(offsets.carries, ${vector}u, acc_${vector});
        #end
      } else {
        #for vector in vectors
        out_merge(offsets.out + row * params.out_stride, ${vector}u, acc_${vector});
        #end
      }
    }
    is_carried = false;
  }
}
