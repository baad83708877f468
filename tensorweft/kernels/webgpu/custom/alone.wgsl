// What makes a module of an author's expression, so that a compiler can judge it before it is used.

struct Params { zero: u32 }
var<private> params: Params;

@compute @workgroup_size(1)
fn main() { _ = $authored(${zeros}); }
