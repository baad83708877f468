// A Stockham pass of a large radix. A workgroup transforms several lines of that length, in stages of small butterflies
// that are themselves Stockham passes. The terms stay in registers, and between stages change hands through workgroup
// memory: the real parts and then the imaginary, so that it takes half the room.

#parameter radix: the length of a line
#parameter lines: the lines of a workgroup
#parameter words: the floats of workgroup memory, a multiple of 32
#parameter has_twiddles: whether earlier passes came before this one
#parameter stages: the fields of each `Stage` (workgroups.py)
#parameter components: "x" and "y"

var<workgroup> parts: array<f32, ${words}>;

// Spreads accesses whose stride is a power of two over the banks.
fn swizzled(i: u32) -> u32 { return i ^ (((i >> 5u) ^ (i >> 10u)) & 31u); }
fn part(i: u32) -> f32 { return parts[swizzled(i)]; }

fn set_part(i: u32, value: f32) {
  let at = swizzled(i);
  parts[at] = value;
}

fn load_term(offsets: Offsets, r: u32) -> complex64 {
  let x = conjugate_if(x_load(offsets.x + r * params.x_step), params.inverse);
  #if has_twiddles
  return select(complex_multiply(x, root_of_unity(frequency_load(offsets.frequency) * r, params.period)), x, r == 0u);
  #else
  return x;
  #end
}

struct Butterfly {
  // An invocation that has none left repeats the last, and stores nothing.
  exists: bool,
  line: u32,
  // The place in the line of its first term, and of its first output.
  source: u32,
  destination: u32,
  frequency: u32,
}

fn butterfly(task: u32, size: u32, done: u32, is_across_lines: bool) -> Butterfly {
  let per_line = ${radix}u / size;
  let own = min(task, ${lines}u * per_line - 1u);
  let line = select(own / per_line, own % ${lines}u, is_across_lines);
  let source = select(own % per_line, own / ${lines}u, is_across_lines);
  let frequency = source % done;
  return Butterfly(own == task, line, source, (source - frequency) * size + frequency, frequency);
}

fn kernel_main(group_id: u32, local_id: u32) {
  let first_line = group_id * ${lines}u;
  #for stage, previous, size, done, turns, is_across_lines, is_last, twiddles, statements, outputs in stages
    #for turn in turns
  let own_${stage}_${turn} = butterfly(local_id + ${turn}u * ${workgroup_size}u, ${size}u, ${done}u, ${is_across_lines});
      #for r in size
  var x_${stage}_${turn}_${r}: complex64;
      #end
    #end

    // Take the terms from the previous stage, or from x.
    #for other, other_size, other_done, other_turns in previous
      #for component in components
  workgroupBarrier();
        #for turn in other_turns
  if (own_${other}_${turn}.exists) {
    let at = own_${other}_${turn}.line * ${radix}u + own_${other}_${turn}.destination;
          #for q in other_size
    set_part(at + ${q}u * ${other_done}u, x_${other}_${turn}_${q}.${component});
          #end
  }
        #end
  workgroupBarrier();
        #for turn in turns
  {
    let at = own_${stage}_${turn}.line * ${radix}u + own_${stage}_${turn}.source;
          #for r in size
    x_${stage}_${turn}_${r}.${component} = part(at + ${r}u * (${radix}u / ${size}u));
          #end
  }
        #end
      #end
    #end
    #if not previous
      #for turn in turns
  {
    let own = own_${stage}_${turn};
    let offsets = offsets_of(min(first_line + own.line, params.tasks - 1u));
        #for r in size
    x_${stage}_${turn}_${r} = load_term(offsets, own.source + ${r}u * (${radix}u / ${size}u));
        #end
  }
      #end
    #end

    #for turn in turns
  {
    let own = own_${stage}_${turn};
      #for r in size
    var term_${r} = x_${stage}_${turn}_${r};
      #end
      #for r, value in twiddles
    let twiddle_${r} = ${value};
    term_${r} = complex_multiply(term_${r}, twiddle_${r});
      #end
      #for name, value in statements
    let ${name} = ${value};
      #end
      #if is_last
    if (own.exists & (first_line + own.line < params.tasks)) {
      let out = offsets_of(first_line + own.line).out + own.destination * params.out_step;
      let factors = conjugate_if(vec2f(bitcast<f32>(params.scale)), params.inverse);
        #for q, value in outputs
      out_store(out + ${q}u * ${done}u * params.out_step, ${value} * factors);
        #end
    }
      #else
        #for q, value in outputs
    x_${stage}_${turn}_${q} = ${value};
        #end
      #end
  }
    #end
  #end
}
