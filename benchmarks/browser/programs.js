// The workloads of several ops, written once for TensorFlow.js and jax-js. peers/programs.py has the same in Python.
// `o` has a library's ops as functions. In jax-js each consumes its arguments, so `o.again` keeps one for a later use.

export const [CHAIN_PAIRS, SMALL_PAIRS, HEADS, LEARNING_RATE] = [5, 50, 4, 0.01];

export function chain(o, pairs, x, factor, term) {
  for (let i = 1; i < pairs; i++) x = o.add(o.mul(x, o.again(factor)), o.again(term));
  return o.add(o.mul(x, factor), term);
}

export function attention(o, q, k, v) {
  const scale = q.shape.at(-1) ** -0.5;
  return o.matmul(o.softmax(o.mul(o.matmulTransposed(q, k), scale)), v);
}

function loss(o, scores, labels) {
  const batch = labels.shape[0];
  return o.mul(o.sum(o.mul(o.logSoftmax(scores), labels)), -1 / batch);
}

export const LOSSES = {
  mlp_step(o, [w1, b1, w2, b2], x, labels) {
    return loss(o, o.add(o.matmul(o.relu(o.add(o.matmul(x, w1), b1)), w2), b2), labels);
  },
  transformer_step(o, parameters, x, labels) {
    const [batch, tokens, width] = x.shape;
    const swap = (each) => o.transpose(each, [0, 2, 1, 3]);
    x = o.reshape(x, [batch * tokens, width]);
    for (let first = 0; first < parameters.length - 1; first += 6) {
      const [wq, wk, wv, mix, up, down] = parameters.slice(first);
      const normal = o.normalize(o.again(x));
      const head = (w, i) => swap(o.reshape(o.matmul(i < 2 ? o.again(normal) : normal, w), [batch, tokens, HEADS, -1]));
      x = o.add(x, o.matmul(o.reshape(swap(attention(o, ...[wq, wk, wv].map(head))), [-1, width]), mix));
      x = o.add(o.matmul(o.relu(o.matmul(o.normalize(o.again(x)), up)), down), x);
    }
    return loss(o, o.reshape(o.matmul(x, parameters.at(-1)), labels.shape), labels);
  },
};
