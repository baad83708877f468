// What the template of every `StepProgram` includes: an invocation for each task. The including template defines
// `run_task`.

#include "launch/numbers.wgsl"

#parameter tiled_axes: the name and tile length of each axis whose tiles have several elements

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * ${workgroup_size}u + local_id;
  if (task < params.tasks) { run_task(offsets_of(task)); }
}

#for axis, tile in tiled_axes
fn count_${axis}(offsets: Offsets) -> u32 { return min(${tile}u, params.length_${axis} - offsets.${axis}); }
#end
