// How matmuls and matrix-vector products store an element of their output, after its epilogue if they have one.

#parameter type: the WGSL type of the factors and the accumulators
#parameter products: the products that go into each element: 1, or 2 for an epilogue that combines two
#parameter is_convolution: whether N runs on from one image into the next
#parameter results: the names of the operands that have the output's shape
#parameter vec4_results: to store four neighbouring columns at once, each of those names with whether the operand is
//   vectorized. To store single elements, nothing.
#parameter epilogue: WGSL that defines the function `epilogue`, or nothing
#parameter epilogue_operands: the names of the operands that it takes after the products
#parameter epilogue_outputs: the names of the operands that it returns a field for

${epilogue}

#if not is_convolution
// The column within its image, and the image. A convolution's loader has its own.
fn column_and_image(column: u32) -> vec2u { return vec2u(column, 0u); }
#end

#for name in results
fn ${name}_at(offsets: Offsets, row: u32, position: vec2u) -> u32 {
  let within = offsets.${name} + row * params.${name}_stride_m + position.x * params.${name}_stride_n;
  #if is_convolution
  return within + position.y * params.${name}_stride_image;
  #else
  return within;
  #end
}
#end

#if vec4_results
fn store_output4(offsets: Offsets, row: u32, position: vec2u, products: array<${type}, 4>) {
  #if epilogue
    #for name, vectorized in vec4_results
  let ${name}_start = ${name}_at(offsets, row, position);
      #if vectorized
  let ${name}_columns = ${name}_load4(${name}_start);
      #else
  let ${name}_columns = array(
        #for lane in 4
    ${name}_load(${name}_start + ${lane}u * params.${name}_stride_n),
        #end
  );
      #end
    #end
    #for lane in 4
  let outputs_${lane} = epilogue(
    products[${lane}],
      #for name in epilogue_operands
    ${name}_columns[${lane}],
      #end
  );
    #end
    #for name in epilogue_outputs
  ${name}_store4(${name}_start, array(outputs_0.${name}, outputs_1.${name}, outputs_2.${name}, outputs_3.${name}));
    #end
  #else
  out_store4(out_at(offsets, row, position), products);
  #end
}
#else
fn store_output(offsets: Offsets, row: u32, position: vec2u, products: array<${type}, ${products}>) {
  #if epilogue
  let outputs = epilogue(
    #for i in products
    products[${i}],
    #end
    #for name in epilogue_operands
    ${name}_load(${name}_at(offsets, row, position)),
    #end
  );
    #for name in epilogue_outputs
  ${name}_store(${name}_at(offsets, row, position), outputs.${name});
    #end
  #else
  out_store(out_at(offsets, row, position), products[0]);
  #end
}
#end
