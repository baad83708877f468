// Threefry-2x32 with 20 rounds (Salmon et al., 2011).

fn threefry_round(state: vec2u, rotation: u32) -> vec2u {
  let sum = state.x + state.y;
  return vec2u(sum, ((state.y << rotation) | (state.y >> (32u - rotation))) ^ sum);
}

fn threefry_rounds(state: vec2u, rotations: vec4u) -> vec2u {
  let halfway = threefry_round(threefry_round(state, rotations.x), rotations.y);
  return threefry_round(threefry_round(halfway, rotations.z), rotations.w);
}

// The two words for the counter (0, i), xored.
fn threefry(key: vec2u, i: u32) -> u32 {
  let keys = vec3u(key, key.x ^ key.y ^ 0x1bd11bdau);
  let odd = vec4u(13u, 15u, 26u, 6u);
  let even = vec4u(17u, 29u, 16u, 24u);
  var state = vec2u(0u, i) + keys.xy;
  state = threefry_rounds(state, odd) + keys.yz + vec2u(0u, 1u);
  state = threefry_rounds(state, even) + keys.zx + vec2u(0u, 2u);
  state = threefry_rounds(state, odd) + keys.xy + vec2u(0u, 3u);
  state = threefry_rounds(state, even) + keys.yz + vec2u(0u, 4u);
  state = threefry_rounds(state, odd) + keys.zx + vec2u(0u, 5u);
  return state.x ^ state.y;
}
