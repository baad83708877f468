// The `Key` of a record, which is inverted by `params.flip` for a descending order. `Order` in keys.py fills this in.

#parameter type: the WGSL type of a record
#parameter key: the expression for the key of a record `x`
#parameter wide: whether a key has two words

#if wide
alias Key = vec2u;
fn less(a: Key, b: Key) -> bool { return less_uint64(a, b); }
fn digit_at(key: Key, shift: u32) -> u32 { return (select(key.x, key.y, shift >= 32u) >> (shift % 32u)) & 255u; }

// The key that has only this digit.
fn from_digit(digit: u32, shift: u32) -> Key {
  return select(vec2u(), vec2u(digit << (shift % 32u)), vec2u(0u, 1u) == vec2u(shift / 32u));
}
#else
alias Key = u32;
fn less(a: Key, b: Key) -> bool { return a < b; }
fn digit_at(key: Key, shift: u32) -> u32 { return (key >> shift) & 255u; }
fn from_digit(digit: u32, shift: u32) -> Key { return digit << shift; }
#end

fn key_of(x: ${type}) -> Key { return (${key}) ^ Key(params.flip); }
