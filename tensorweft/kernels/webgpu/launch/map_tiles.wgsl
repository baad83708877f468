// An elementwise expression with transposed inputs. Each task is a tile of 32 by 32 elements, for a workgroup of 256.
// The output is written along its rows. A transposed input is read along its columns, into workgroup memory, so that
// neighbouring invocations always touch neighbouring addresses.

#include "launch/apply.wgsl"

#parameter transposed: for each input that goes through workgroup memory, its name, its WGSL type, and whether it is
//   loaded as vec4s
#parameter direct: for each input that does not, its name, and whether it is loaded as vec4s
#parameter scalars: the remaining inputs, which have one value throughout
#parameter out: the name of the output, which is that of the first input if it is overwritten
#parameter out_is_vectorized: whether it is stored as vec4s

// The padding of one element puts the 32 elements of a row, like those of a column, in 32 banks.
#for name, type, vectorized in transposed
var<workgroup> ${name}_tile: array<${type}, 32 * 33>;
#end

// Where one of an invocation's four elements lies in the tile: x goes along memory, and y across it.
fn place_in_vec4(local_id: u32, lane: u32) -> vec2u {
  return vec2u(local_id % 8u * 4u + lane, local_id / 8u);
}

fn place_apart(local_id: u32, lane: u32) -> vec2u {
  return vec2u(local_id % 32u, local_id / 32u + 8u * lane);
}

fn kernel_main(group_id: u32, local_id: u32) {
  let tile = offsets_of(group_id);
  // Places are (column, row). Loads beyond the array's edge are moved back inside it, which takes no branch.
  let last = vec2u(params.columns - tile.first_column, params.rows - tile.first_row) - 1u;

  #for name, type, vectorized in transposed
  {
    let steps = vec2u(params.${name}_column_step, params.${name}_row_step);
    #if vectorized
    let values = ${name}_load4(tile.${name} + dot(min(place_in_vec4(local_id, 0u).yx, last - vec2u(0u, 3u)), steps));
      #for lane in 4
    let at_${lane} = dot(place_in_vec4(local_id, ${lane}u), vec2u(1u, 33u));
    ${name}_tile[at_${lane}] = values[${lane}];
      #end
    #else
      #for lane in 4
    let at_${lane} = dot(place_apart(local_id, ${lane}u), vec2u(1u, 33u));
    ${name}_tile[at_${lane}] = ${name}_load(tile.${name} + dot(min(place_apart(local_id, ${lane}u).yx, last), steps));
      #end
    #end
  }
  #end

  #for lane in 4
    #if out_is_vectorized
  let place_${lane} = place_in_vec4(local_id, ${lane}u);
    #else
  let place_${lane} = place_apart(local_id, ${lane}u);
    #end
  #end
  // The other inputs are loaded before the barrier, so that all the loads are under way together.
  #for name, vectorized in direct
  let ${name}_steps = vec2u(params.${name}_column_step, params.${name}_row_step);
    #if vectorized
  let ${name}_vec4 = ${name}_load4(tile.${name} + dot(min(place_0, last - vec2u(3u, 0u)), ${name}_steps));
    #else
  let ${name}_vec4 = array(
      #for lane in 4
    ${name}_load(tile.${name} + dot(min(place_${lane}, last), ${name}_steps)),
      #end
  );
    #end
  #end
  #for name in scalars
  let ${name}_value = ${name}_load(0u);
  let ${name}_vec4 = array(${name}_value, ${name}_value, ${name}_value, ${name}_value);
  #end

  workgroupBarrier();

  #for name, type, vectorized in transposed
  let ${name}_vec4 = array(
    #for lane in 4
    ${name}_tile[place_${lane}.x * 33u + place_${lane}.y],
    #end
  );
  #end
  let results = apply4(
  #for name, type in arguments
    ${name}_vec4,
  #end
  );
  let steps = vec2u(params.${out}_column_step, params.${out}_row_step);
  #if out_is_vectorized
  if (all(place_0 <= last)) { ${out}_store4(tile.${out} + dot(place_0, steps), results); }
  #else
    #for lane in 4
  if (all(place_${lane} <= last)) { ${out}_store(tile.${out} + dot(place_${lane}, steps), results[${lane}]); }
    #end
  #end
}
