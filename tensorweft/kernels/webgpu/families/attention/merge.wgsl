// Brings the parts of an attention's keys to one scale. Their `weights` are the largest score and the total weight.

fn work_on(place: Place) {
  var top = weights_load(place.weights);
  for (var p = 1u; p < params.length_p; p++) { top = max(top, weights_load(place.weights + p * params.weights_p)); }
  var sum = 0.0;
  var total = 0.0;
  for (var p = 0u; p < params.length_p; p++) {
    let at = place.weights + p * params.weights_p;
    let factor = exponential(weights_load(at) - top);
    total += factor * weights_load(at + params.weights_w);
    sum += factor * sums_load(place.sums + p * params.sums_p);
  }
  out_store(place.out, sum * softmax_factor(top, total));
}
