"""The Python state that a traced function can read: finding it, guarding it, and recording what the function did to it.

A *source* is a way to get an object again on a later call, such as "attribute `rate` of the global `config`". A *guard*
checks that the object at a source is still like the one that was traced.

- `reachable`: `ReachableState`, which finds the sources before a call. It is the entry point.
- `bytecode`: the variables, attributes and items that a function's code names.
- `traversal`, `paths`, `escapes`: the parts of `ReachableState`, which follow those names through live objects.
- `sources`: the table of sources, and the `Guards` made from it.
- `mutations`: the function's Python side effects, as edits to undo and replay.
- `unguarded`: noticing the use of state that no guard can check, such as the clock.
- `libraries`, `classes`, `contents`: helpers that classify modules, inspect classes and summarize containers.
"""
