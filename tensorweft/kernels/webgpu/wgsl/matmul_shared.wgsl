// A workgroup computes a square of the output. It copies a slab of each operand to workgroup memory, one quad for
// each invocation, and every invocation multiplies from there. An invocation's rows and columns are interleaved
// with its neighbours', so that they read different banks and store side by side.

const LINES = ${side}u * ${rows}u;
// One more than it holds, so that a walk along the depth does not stay in one bank.
const PITCH = LINES + 1u;

#for name, along_depth, quads in panels
var<workgroup> ${name}_slab: array<${type}, PITCH * ${slab_depth}u>;

fn ${name}_stage(base: u32, first_line: u32, first_k: u32, depth: u32, member: u32) {
  #if along_depth
  let line = member / (${slab_depth}u / 4u);
  let k = member % (${slab_depth}u / 4u) * 4u;
  let spacing = PITCH;
  #else
  let line = member % (LINES / 4u) * 4u;
  let k = member / (LINES / 4u);
  let spacing = 1u;
  #end
  var quad = array<${type}, 4>();
  if (first_k + k < depth) { quad = ${name}_quad(base, first_line + line, first_k + k, depth); }
  #for lane in lanes
  ${name}_slab[k * PITCH + line + ${lane}u * spacing] = quad[${lane}];
  #end
}
#end

fn run(group: u32, member: u32) {
  let task = task_at(group);
  let row = member / ${side}u;
  let column = member % ${side}u;
  #for row in rows
    #for column in columns
  var total_${row}_${column} = ${type}();
    #end
  #end

  for (var first_k = 0u; first_k < min(uniforms.part, uniforms.depth); first_k += ${slab_depth}u) {
    a_stage(task.place.a, task.row * LINES, first_k, task.depth, member);
    b_stage(task.place.b, task.column * LINES, first_k, task.depth, member);
    workgroupBarrier();
    for (var k = 0u; k < ${slab_depth}u; k++) {
      #for i in rows
      let a_${i} = a_slab[k * PITCH + row + ${i}u * ${side}u];
      let b_${i} = b_slab[k * PITCH + column + ${i}u * ${side}u];
      #end
      #for total, value in updates
      ${total} = ${value};
      #end
    }
    workgroupBarrier();
  }

  finish(task.place, task.row * LINES + row, task.column * LINES + column, ${side}u, array(
    #for row in rows
      #for column in columns
    total_${row}_${column},
      #end
    #end
  ));
}
