// How matmuls and matrix-vector products store an element of their output, after its epilogue if they have one.

#parameter type: the WGSL type of the factors and the accumulators
#parameter products: the products that go into each element: 1, or 2 for an epilogue that combines two
#parameter is_convolution: whether N runs on from one image into the next
#parameter results: the names of the operands that have the output's shape
#parameter epilogue: WGSL that defines the function `epilogue`, or nothing
#parameter epilogue_operands: the names of the operands that it takes after the products
#parameter epilogue_outputs: the names of the operands that it returns a field for

${epilogue}

// The column within its image, and the image.
fn column_and_image(column: u32) -> vec2u {
  #if is_convolution
  let image = column / params.positions;
  return vec2u(column - image * params.positions, image);
  #else
  return vec2u(column, 0u);
  #end
}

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
