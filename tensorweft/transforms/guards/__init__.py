"""The Python state that a traced function can read: finding it, guarding it, and noticing what the function did to it.

`bytecode` lists the names that code uses, and a `survey` follows them through live objects, along `paths` and into what
`escapes`. The way to each thing is a link, and the `links` become the guards of a trace.
`mutations` compares the state before and after the trace, and `hidden_state` looks out for what no guard can see.
"""
