// The digit by which a pass of a radix sort orders the records: eight bits of the key, or for a partition the key's
// place among the row's pivots. That is odd for a key that equals one.

#include "families/sorting/counting.wgsl"

#parameter pivots: the number of pivots, or 0 for a sort

#for i in pivots
var<private> pivot_${i}: Key;
#end

fn load_pivots(offsets: Offsets) {
  #for i in pivots
  pivot_${i} = pivots_load(offsets.pivots + ${i}u);
  #end
}

fn digit_of(x: ${type}) -> u32 {
  let key = key_of(x);
  #if pivots
  var digit = 0u;
    #for i in pivots
  digit += u32(less(pivot_${i}, key)) + u32(!less(key, pivot_${i}));
    #end
  return digit;
  #else
  return digit_at(key, params.shift);
  #end
}
