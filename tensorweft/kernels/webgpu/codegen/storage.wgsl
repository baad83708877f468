// The accessors of one operand. A binding is an array of units: words, pairs of words, or quads of elements.

fn ${name}_decode(bits: ${bits_type}) -> ${type} { return ${decode}; }
fn ${name}_encode(value: ${type}) -> ${bits_type} { return ${encode}; }

#if is_constant
fn ${name}_load(i: u32) -> ${type} {
  #if wide
  return ${name}_decode(vec2u(params.${name}_low, params.${name}_high));
  #else
  return ${name}_decode(params.${name}_low);
  #end
}
#end

#if is_iota
fn ${name}_load(i: u32) -> ${type} { return ${name}_decode(params.${name}_offset + i); }
#end

#if is_buffer
  #for window, binding in windows
@group(0) @binding(${binding}) var<storage, ${mode}> ${name}_window_${window}: array<${element}>;
  #end

  // Units, across the windows.

  #if atomic
    #for operation in atomic_operations
fn ${name}_atomic${operation}(at: u32, word: u32) -> u32 {
      #for window in later_windows
  if (at / ${window_units}u == ${window}u) {
    return atomic${operation}(&${name}_window_${window}[at % ${window_units}u], word);
  }
      #end
  return atomic${operation}(&${name}_window_0[at], word);
}
    #end
fn ${name}_get(at: u32) -> u32 { return ${name}_atomicOr(at, 0u); }
  #else
    #if later_windows
// No branches: with one at each of a matmul's unrolled loads, SwiftShader's compiler runs out of memory.
// The other windows are read at their first unit, which stays in the cache.
fn ${name}_get(at: u32) -> ${unit} {
  var unit = ${unit}();
      #for window, binding in windows
  let in_${window} = at / ${window_units}u == ${window}u;
  unit = select(unit, ${name}_window_${window}[select(0u, at % ${window_units}u, in_${window})], in_${window});
      #end
  return unit;
}
    #else
fn ${name}_get(at: u32) -> ${unit} { return ${name}_window_0[at]; }
    #end
    #if writes
fn ${name}_put(at: u32, unit: ${unit}) {
      #for window in later_windows
  if (at / ${window_units}u == ${window}u) { ${name}_window_${window}[at % ${window_units}u] = unit; return; }
      #end
  ${name}_window_0[at] = unit;
}
    #end
  #end

  // Elements.

fn ${name}_phase(i: u32) -> u32 { return (params.${name}_offset + i) % 4u; }

  #if accumulates
    #if wide
// Whichever addition wraps the low word carries, so the order of the additions does not matter.
fn ${name}_add(i: u32, bits: vec2u) {
  let at = 2u * (params.${name}_offset + i);
  let carry = u32(${name}_atomicAdd(at, bits.x) > ~bits.x);
  _ = ${name}_atomicAdd(at + 1u, bits.y + carry);
}
    #else
fn ${name}_add(i: u32, bits: u32) { _ = ${name}_atomicAdd(params.${name}_offset + i, bits); }
fn ${name}_max(i: u32, bits: u32) { _ = ${name}_atomicMax(params.${name}_offset + i, bits); }
    #end
  #else
    #if vector
fn ${name}_load${unit_lanes}(i: u32) -> array<${type}, ${unit_lanes}> {
  let words = ${name}_get((params.${name}_offset + i) / ${unit_lanes}u);
  return array(
      #for lane, word, shift in lane_places
    ${name}_decode(u32(words${word} >> ${shift}u) & ${mask}),
      #end
  );
}
      #if writes
fn ${name}_store4(i: u32, values: array<${type}, 4>) {
  var words: ${unit};
        #for lane, word, shift in lane_places
  words${word} |= ${word_type}(${name}_encode(values[${lane}])) << ${shift}u;
        #end
  ${name}_put((params.${name}_offset + i) / 4u, words);
}
      #end
    #else
      #if packed
fn ${name}_load(i: u32) -> ${type} {
  let at = params.${name}_offset + i;
  return ${name}_decode((${name}_get(at / ${per_word}u) >> (at % ${per_word}u * ${width}u)) & ${mask});
}
        #if writes
// Other invocations may be writing the rest of the word.
fn ${name}_store(i: u32, value: ${type}) {
  let at = params.${name}_offset + i;
  let shift = at % ${per_word}u * ${width}u;
  _ = ${name}_atomicAnd(at / ${per_word}u, ~(${mask} << shift));
  _ = ${name}_atomicOr(at / ${per_word}u, ${name}_encode(value) << shift);
}
        #end
      #else
fn ${name}_load(i: u32) -> ${type} { return ${name}_decode(${name}_get(params.${name}_offset + i)); }
        #if writes
fn ${name}_store(i: u32, value: ${type}) { ${name}_put(params.${name}_offset + i, ${name}_encode(value)); }
        #end
      #end
      #if quads
fn ${name}_load4(i: u32) -> array<${type}, 4> {
  return array(${name}_load(i), ${name}_load(i + 1u), ${name}_load(i + 2u), ${name}_load(i + 3u));
}
        #if writes
fn ${name}_store4(i: u32, values: array<${type}, 4>) {
          #for lane in lanes
  ${name}_store(i + ${lane}u, values[${lane}]);
          #end
}
        #end
      #end
    #end
  #end
#end
