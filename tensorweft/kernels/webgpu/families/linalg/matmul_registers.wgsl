// A matmul in which each invocation keeps a tile of the output in registers, and loads straight from the buffers. With
// subgroups, a workgroup is the lanes of one: each loads a share of a, and gets the rest by shuffles.

#include "families/linalg/matmul.wgsl"

#parameter k_vec4s: the length of a K step, in vec4s
#parameter loads: the variable and the call of each load in a K step
#parameter row_updates: for each row, its elements of a by K index, and each accumulator with its next value

fn kernel_main(group_id: u32, local_id: u32) {
  #if has_subgroups
  let number = group_id;
  let lane = subgroup.lane;
  #else
  let number = group_id * ${workgroup_size}u + local_id;
  let lane = 0u;
  if (number >= params.tasks * params.tiles_m * params.tiles_n) { return; }
  #end
  let task = task_at(number);
  let a_mn = task.row * ${rows}u;
  let b_mn = (task.column * ${lanes}u + lane) * ${columns}u;
  #for row in rows
    #for column in columns
  var acc_${row}_${column} = ${type}();
    #end
  #end
  #if is_convolution
    #for column in columns
  let window_${column} = window_of(task.offsets.b, b_mn + ${column}u);
    #end
  var cursor = cursor_at(task.offsets.start);
  #end

  for (var k = 0u; k < task.length_k; k += 4u * ${k_vec4s}u) {
    #if is_convolution
    let taps = next_taps(&cursor);
    #end
    #for variable, call in loads
    let ${variable} = ${call};
    #end
    #for factors, updates in row_updates
    {
      #for k, element in factors
      let factor_${k} = ${element};
      #end
      #for acc, value in updates
      ${acc} = ${value};
      #end
    }
    #end
  }

  store_tile(task.offsets, a_mn, b_mn, 4u, array(
    #for row in rows
      #for column in columns
    acc_${row}_${column},
      #end
    #end
  ));
}
