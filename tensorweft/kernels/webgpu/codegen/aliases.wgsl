// The types of the dtypes that take two words. Every shader gets them, and `link` writes them out.

alias int64 = vec2u;
alias uint64 = vec2u;
alias complex64 = vec2f;
