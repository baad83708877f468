// The types of the dtypes that take two words. Every shader gets them.

alias int64 = vec2u;
alias uint64 = vec2u;
alias complex64 = vec2f;
