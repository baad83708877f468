// Subtract the product of a column and a row from a tile. The column is divided by the pivot, or in a reflection
// multiplied. A zero pivot has only zeros below it.

fn work_on(place: Place) {
  #if hermitian
  let last_row = down_load(place.down + (count_i(place) - 1u) * params.down_i);
  let rows = select(count_i(place), 0u, last_row < across_load(place.across));
  let pivot = from_real(as_pair(pivot_load(place.pivot)).x);
  #else
  let rows = count_i(place);
  let pivot = pivot_load(place.pivot);
  #end
  let columns = count_j(place);
  #for j in lanes
  let j_${j} = min(${j}u, columns - 1u);
    #if hermitian
  let row_${j} = conjugated(row_load(place.row + j_${j} * params.row_j));
    #else
  let row_${j} = row_load(place.row + j_${j} * params.row_j);
    #end
  #end
  for (var i = 0u; i < rows; i++) {
    let column = column_load(place.column + i * params.column_i);
    let out = place.out + i * params.out_i;
    #if reflection
    let factor = times(column, select(pivot, conjugated(pivot), params.conjugate != 0u));
    #else
    let factor = select(over(column, pivot), column, vanishes(pivot));
    #end
    #for j in lanes
      #if reflection
    var x_${j} = out_load(out + j_${j} * params.out_j);
      #else
    var x_${j} = x_load(place.x + i * params.x_i + j_${j} * params.x_j);
      #end
      #if adjugate
    // Instead of dividing one term by zero, multiply the others by it.
    x_${j} = select(x_${j}, Number(), vanishes(pivot));
      #end
    if (${j}u < columns) { out_store(out + ${j}u * params.out_j, x_${j} - times(factor, row_${j})); }
    #end
  }
}
