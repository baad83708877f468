// An entry point that calls a custom expression, so that a compiler can check it before it is used. A `$` marks a name
// as the custom WGSL's: see `link`.

#parameter zeros: an argument list with a zero for each of the expression's operands

struct Params { zero: u32 }
var<private> params: Params;

@compute @workgroup_size(1)
fn main() { _ = $tensorweft_expression(${zeros}); }
