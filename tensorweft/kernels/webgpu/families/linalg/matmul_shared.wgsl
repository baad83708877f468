// A workgroup computes a square of the output. It copies a slab of each operand to workgroup memory, and every
// invocation multiplies from there, in vectors of four lines. An invocation's vectors are interleaved with its
// neighbours', so that they read different banks.

alias Vector = vec4<${factor_type}>;
alias Block = array<Vector, 4>;

const LINES = ${side}u * ${rows}u;
const ACROSS = LINES / 4u;
const SLAB = ACROSS * ${slab_depth}u;
// Half of the invocations load a, and half b: each a block of four lines by four steps.
const LOADERS = ${workgroup}u / 2u;

var<workgroup> slabs: array<Vector, 2u * SLAB>;

#for name, along_depth, quads in panels
fn ${name}_block(base: u32, line: u32, k: u32, depth: u32) -> Block {
  #for i in lanes
  var quad_${i} = array<${type}, 4>();
    #if along_depth
  if (k < depth) { quad_${i} = ${name}_quad(base, line + ${i}u, k, depth); }
    #else
  if (k + ${i}u < depth) { quad_${i} = ${name}_quad(base, line, k + ${i}u, depth); }
    #end
  #end
  return Block(
  #for i in lanes
    #if along_depth
    Vector(vec4(quad_0[${i}], quad_1[${i}], quad_2[${i}], quad_3[${i}])),
    #else
    Vector(vec4(quad_${i}[0], quad_${i}[1], quad_${i}[2], quad_${i}[3])),
    #end
  #end
  );
}
#end

fn block_of(task: Task, member: u32, vector: u32, k: u32) -> Block {
  if (member < LOADERS) { return a_block(task.place.a, task.row * LINES + 4u * vector, k, task.depth); }
  return b_block(task.place.b, task.column * LINES + 4u * vector, k, task.depth);
}

fn run(group: u32, member: u32) {
  let task = task_at(group);
  let row = member / ${side}u;
  let column = member % ${side}u;
  // Eight neighbours store side by side, and the next eight go on along the depth, so that loads coalesce either way.
  let eighth = member % LOADERS / 8u;
  let own_vector = eighth / (${slab_depth}u / 4u) * 8u + member % 8u;
  let own_k = eighth % (${slab_depth}u / 4u) * 4u;
  let own = member / LOADERS * SLAB + own_k * ACROSS + own_vector;
  #for row in rows
    #for column in columns
  var total_${row}_${column} = ${type}();
    #end
  #end

  var block = block_of(task, member, own_vector, own_k);
  for (var first_k = 0u; first_k < min(uniforms.part, uniforms.depth); first_k += ${slab_depth}u) {
    #for i in lanes
    slabs[own + ${i}u * ACROSS] = block[${i}];
    #end
    workgroupBarrier();
    // The next slab is on its way while this one is multiplied.
    block = block_of(task, member, own_vector, first_k + ${slab_depth}u + own_k);
    #if in_halves
      #for row in rows
        #for j in vectors
    var short_${row}_${j} = Vector();
        #end
      #end
    #end
    for (var k = 0u; k < ${slab_depth}u; k++) {
      #for i in vectors
      let a_${i} = slabs[k * ACROSS + row + ${i}u * ${side}u];
      let b_${i} = slabs[SLAB + k * ACROSS + column + ${i}u * ${side}u];
      #end
      #for total, value in updates
      ${total} = ${value};
      #end
    }
    #for total, short in widenings
    ${total} += f32(${short});
    #end
    workgroupBarrier();
  }

  finish(task.place, task.row * LINES + 4u * row, task.column * LINES + 4u * column, 4u * ${side}u, array(
    #for row in rows
      #for column in columns
    total_${row}_${column},
      #end
    #end
  ));
}
