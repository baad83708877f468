// The functions that load and store one operand's elements. `Operand` in storage.py lists them.
// A binding is declared as an array of *units*: words, pairs of words, `f16`s, or vectors of elements.

#parameter name: the operand's name, which starts the name of each function
#parameter is_buffer: whether the elements lie in a buffer
#parameter is_constant: whether they are all one value, in the uniforms
#parameter is_iota: whether each is its own address
#parameter type: the WGSL type of a loaded element
#parameter bits_type: the WGSL type of its stored bits
#parameter decode: the expression that makes an element of `bits`
#parameter encode: the expression that makes bits of `value`
#parameter in_f16: whether the units are `f16`s or vectors of them, which are stored with no atomics
#parameter to_store_in_f16: the f32 expression that such a store converts, for the element `value`
#parameter packed: whether several elements share a word
#parameter wide: whether an element takes two words
#parameter width: the bits that an element takes in one word
#parameter mask: a literal with that many low bits set
#parameter per_word: the elements in a word
#parameter writes: whether the shader writes the operand
#parameter accumulates: whether it gets the atomic `add` and `max`, in place of loads and stores
#parameter atomic: whether the units are atomics, as they also are for storing part of a word
#parameter atomic_operations: the endings of the atomic built-ins to wrap
#parameter vectorized: whether it gets `load4` and `store4`
#parameter unit_is_vector: whether those move one unit
#parameter unit_lanes: the elements in such a unit, 4 or 8
#parameter lane_positions: for each of them, its lane, the subscript of its word, and its shift in that word
#parameter unit: the WGSL type of a unit
#parameter word_type: the WGSL type of each word in a unit
#parameter element: the element type in a binding's declaration
#parameter mode: the access mode in that declaration
#parameter bindings: the index and the binding number of each binding that the operand is spread over
#parameter later_bindings: those indices but the first
#parameter binding_units: the units in a full binding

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
  #for index, binding in bindings
@group(0) @binding(${binding}) var<storage, ${mode}> ${name}_binding_${index}: array<${element}>;
  #end

  // Reading and writing a unit, in whichever binding it lies.

  #if atomic
    #for operation in atomic_operations
fn ${name}_atomic${operation}(at: u32, word: u32) -> u32 {
      #for index in later_bindings
  if (at / ${binding_units}u == ${index}u) {
    return atomic${operation}(&${name}_binding_${index}[at % ${binding_units}u], word);
  }
      #end
  return atomic${operation}(&${name}_binding_0[at], word);
}
    #end
fn ${name}_get(at: u32) -> u32 { return ${name}_atomicOr(at, 0u); }
  #else
    #if later_bindings
// There are no branches: with one at each of a matmul's unrolled loads, SwiftShader's compiler runs out of memory. The
// other bindings are read at their first unit, which stays in the cache.
fn ${name}_get(at: u32) -> ${unit} {
  var unit = ${unit}();
      #for index, binding in bindings
  let in_${index} = at / ${binding_units}u == ${index}u;
  unit = select(unit, ${name}_binding_${index}[select(0u, at % ${binding_units}u, in_${index})], in_${index});
      #end
  return unit;
}
    #else
fn ${name}_get(at: u32) -> ${unit} { return ${name}_binding_0[at]; }
    #end
    #if writes
fn ${name}_put(at: u32, unit: ${unit}) {
      #for index in later_bindings
  if (at / ${binding_units}u == ${index}u) { ${name}_binding_${index}[at % ${binding_units}u] = unit; return; }
      #end
  ${name}_binding_0[at] = unit;
}
    #end
  #end

  // Reading and writing elements.

fn ${name}_misalignment(i: u32) -> u32 { return (params.${name}_offset + i) % 4u; }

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
    #if in_f16
fn ${name}_narrow(value: f32) -> f16 { return f16(${to_store_in_f16}); }
      #if unit_is_vector
fn ${name}_load4(i: u32) -> array<f32, 4> {
  let values = vec4f(${name}_get((params.${name}_offset + i) / 4u));
  return array(values.x, values.y, values.z, values.w);
}
fn ${name}_store4(i: u32, values: array<f32, 4>) {
  let halves = ${unit}(
        #for lane in 4
    ${name}_narrow(values[${lane}]),
        #end
  );
  ${name}_put((params.${name}_offset + i) / 4u, halves);
}
      #else
fn ${name}_load(i: u32) -> f32 { return f32(${name}_get(params.${name}_offset + i)); }
fn ${name}_store(i: u32, value: f32) { ${name}_put(params.${name}_offset + i, ${name}_narrow(value)); }
      #end
    #else
      #if unit_is_vector
fn ${name}_load${unit_lanes}(i: u32) -> array<${type}, ${unit_lanes}> {
  let words = ${name}_get((params.${name}_offset + i) / ${unit_lanes}u);
  return array(
        #for lane, word, shift in lane_positions
    ${name}_decode(u32(words${word} >> ${shift}u) & ${mask}),
        #end
  );
}
        #if writes
fn ${name}_store4(i: u32, values: array<${type}, 4>) {
  var words: ${unit};
          #for lane, word, shift in lane_positions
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
        #if vectorized
fn ${name}_load4(i: u32) -> array<${type}, 4> {
  return array(${name}_load(i), ${name}_load(i + 1u), ${name}_load(i + 2u), ${name}_load(i + 3u));
}
          #if writes
fn ${name}_store4(i: u32, values: array<${type}, 4>) {
            #for lane in 4
  ${name}_store(i + ${lane}u, values[${lane}]);
            #end
}
          #end
        #end
      #end
    #end
  #end
#end
