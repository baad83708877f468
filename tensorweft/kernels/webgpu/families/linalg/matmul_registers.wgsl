// Each invocation keeps a tile of the output in registers. It loads for itself, or `a` with a crew that is a workgroup.

fn run(group: u32, member: u32) {
  #if subgroups
  let number = group;
  let lane = subgroup.lane;
  #else
  let number = group * ${workgroup}u + member;
  let lane = 0u;
  if (number >= params.tasks * params.down * params.across) { return; }
  #end
  let task = task_at(number);
  let a_line = task.row * ${rows}u;
  let b_line = (task.column * ${crew}u + lane) * ${columns}u;
  #for row in rows
    #for column in columns
  var total_${row}_${column} = ${type}();
    #end
  #end
  #if windows
    #for column in columns
  let b_start_${column} = task.place.b + b_start(b_line + ${column}u);
    #end
  seek(task.place.start);
  #end

  for (var k = 0u; k < task.depth; k += 4u * ${steps}u) {
    #if windows
    let cells = next_cells();
    #end
    #for quad, call in loads
    let ${quad} = ${call};
    #end
    #for factors, updates in row_updates
    {
      #for k, element in factors
      let factor_${k} = ${element};
      #end
      #for total, value in updates
      ${total} = ${value};
      #end
    }
    #end
  }

  finish(task.place, a_line, b_line, 4u, array(
    #for row in rows
      #for column in columns
    total_${row}_${column},
      #end
    #end
  ));
}
