// A pass of a reduction down the columns of a large array. An invocation reduces one chunk of the last axis for several
// outputs, whose elements are contiguous.

#include "families/reduction/accumulator.wgsl"

#parameter columns: the outputs of one invocation
#parameter load_width: the elements in a load, 4 or 8
#parameter loads: the first column of each load, and all of its columns

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * ${workgroup_size}u + local_id;
  if (task >= params.tasks) { return; }
  let offsets = offsets_of(task);
  #for column in columns
  var acc_${column} = identity();
  #end
  for (var i = 0u; i < min(params.chunk, params.length - offsets.start); i++) {
    #for first, loaded_columns in loads
    let loaded_${first} = x_load${load_width}(offsets.x + i * params.x_stride + ${first}u);
      #for column in loaded_columns
    acc_${column} = combine(acc_${column}, from_element(loaded_${first}[${column} - ${first}]));
      #end
    #end
  }
  #for column in columns
  out_store(offsets.out + ${column}u * params.out_stride, result_of(acc_${column}));
  #end
}
