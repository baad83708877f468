// The types of the dtypes that take two words. `link` replaces each of these names with its type, in every shader.

alias int64 = vec2u;
alias uint64 = vec2u;
alias complex64 = vec2f;
