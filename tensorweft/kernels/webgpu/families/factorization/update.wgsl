// The update of a trailing matrix, in place: subtract the product of `left`, transposed, and `right` from a tile of
// 4 by 4. Unlike a matmul it subtracts term by term, as the panel and the triangular solve do. So equal rows cancel
// exactly, and their matrix is found to be singular.

#include "launch/steps.wgsl"

#parameter hermitian: whether only the upper triangle is needed
#parameter adjugate: whether a zero among the `pivots` clears the tile first
#parameter reflection: whether `left` holds the conjugates of reflectors. Reflector k leaves the rows and columns before
//   k alone, even if it holds NaN.

fn run_task(offsets: Offsets) {
  var terms = params.length_k;
  let row = row_index_load(offsets.row_index);
  let column = column_index_load(offsets.column_index);
  #if hermitian
  if (row > column) { return; }
  #end
  #for i in 4
  var tile_${i} = out_load4(offsets.out + ${i}u * params.out_stride_i);
  #end
  #if adjugate
  for (var k = 0u; k < terms; k++) {
    if (is_zero_number(pivots_load(offsets.pivots + k * params.pivots_stride_k))) {
    #for i in 4
      tile_${i} = array<Number, 4>();
    #end
    }
  }
  #end
  #if reflection
  terms = min(terms, min(row, column));
  #end
  for (var k = 0u; k < terms; k++) {
    var left = left_load4(offsets.left + k * params.left_stride_k);
    let right = right_load4(offsets.right + k * params.right_stride_k);
    #for i in 4
      #if reflection
    left[${i}] = conjugated(left[${i}]);
      #end
      #for j in 4
    tile_${i}[${j}] = minus_product(tile_${i}[${j}], left[${i}], right[${j}]);
      #end
    #end
  }
  #if reflection
  for (var k = terms; k < min(terms + 4u, params.length_k); k++) {
    let left = left_load4(offsets.left + k * params.left_stride_k);
    let right = right_load4(offsets.right + k * params.right_stride_k);
    #for i in 4
      #for j in 4
    if (k <= min(row + ${i}u, column + ${j}u)) {
      tile_${i}[${j}] = minus_product(tile_${i}[${j}], conjugated(left[${i}]), right[${j}]);
    }
      #end
    #end
  }
  #end
  #for i in 4
  out_store4(offsets.out + ${i}u * params.out_stride_i, tile_${i});
  #end
}
