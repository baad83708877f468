// As much of Metal's standard library as naga's translation of our shaders needs, for the host's processor.

#include <ucontext.h>

typedef unsigned uint;
#define device
#define constant const
#define thread
#define threadgroup
#define kernel

template <class To, class From> To as_type(From x) { return __builtin_bit_cast(To, x); }

// An array in a buffer. An index past its end is clamped, as in wgpu.
struct binding { void *start; unsigned long bytes; };
template <class T> struct storage : binding {
  T &operator[](unsigned long i) const { return ((T *)start)[__builtin_elementwise_min(i, bytes / sizeof(T) - 1)]; }
};

namespace metal {
using ::uint;

template <class T, int N> struct vec;
template <class T, int N> struct parts;
template <class T> struct parts<T, 2> { T x, y; };
template <class T> struct parts<T, 3> { T x, y, z; };
template <class T> struct parts<T, 4> { T x, y, z, w; };

template <class T, int N> struct vec : parts<T, N> {
  vec() = default;
  vec(T all) { for (int i = 0; i < N; i++) (*this)[i] = all; }
  template <class U> explicit vec(vec<U, N> other) { fill(0, other); }
  template <class A, class B, class... Rest> vec(A a, B b, Rest... rest) {
    int at = fill(fill(0, a), b);
    ((at = fill(at, rest)), ...);
  }
  T &operator[](int i) { return (&this->x)[i]; }
  T operator[](int i) const { return (&this->x)[i]; }
  void operator-=(vec other) { *this = *this - other; }
  template <int... at> vec<T, sizeof...(at)> swizzle() const { return {(*this)[at]...}; }

  int fill(int at, T x) { return (*this)[at] = x, at + 1; }
  template <class U, int M> int fill(int at, vec<U, M> x) {
    for (int i = 0; i < M; i++) (*this)[at++] = T(x[i]);
    return at;
  }

  template <class F> static auto each(F f) {
    vec<decltype(f(0)), N> result;
    for (int i = 0; i < N; i++) result[i] = f(i);
    return result;
  }
#define UNARY(op) friend vec operator op(vec a) { return each([&](int i) { return T(op a[i]); }); }
#define BINARY(op, R) \
  friend vec<R, N> operator op(vec a, vec b) { return each([&](int i) { return R(a[i] op b[i]); }); }
#define SHIFT(op) \
  friend vec operator op(vec a, vec<uint, N> b) { return each([&](int i) { return a[i] op b[i] % 32; }); }
  UNARY(-) UNARY(~) UNARY(!) SHIFT(<<) SHIFT(>>)
  BINARY(+, T) BINARY(-, T) BINARY(*, T) BINARY(/, T) BINARY(%, T) BINARY(&, T) BINARY(|, T) BINARY(^, T)
  BINARY(==, bool) BINARY(!=, bool) BINARY(<, bool) BINARY(<=, bool) BINARY(>, bool) BINARY(>=, bool)
};

#define VECTORS(T) typedef vec<T, 2> T##2; typedef vec<T, 3> T##3; typedef vec<T, 4> T##4;
VECTORS(bool) VECTORS(float) VECTORS(int) VECTORS(uint)

template <class T> T select(T no, T yes, bool choice) { return choice ? yes : no; }
template <class T> T min(T a, T b) { return __builtin_elementwise_min(a, b); }
template <class T> T max(T a, T b) { return __builtin_elementwise_max(a, b); }
template <class T> T clamp(T x, T low, T high) { return min(max(x, low), high); }
template <class T> T abs(T x) { return __builtin_elementwise_abs(x); }
template <class T> T clz(T x) { return __builtin_clzg(uint(x), 32); }
template <class T> T ctz(T x) { return __builtin_ctzg(uint(x), 32); }
#define FUNCTION(name) inline float name(float x) { return __builtin_##name##f(x); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
FUNCTION(ceil) FUNCTION(exp) FUNCTION(exp2) FUNCTION(floor) FUNCTION(rint) FUNCTION(sqrt) FUNCTION(trunc)

#define OF_VECTORS template <class T, int N>
#define EACH(value) { return vec<T, N>::each([&](int i) { return value; }); }
OF_VECTORS vec<T, N> select(vec<T, N> no, __typeof__(no) yes, vec<bool, N> choice) EACH(choice[i] ? yes[i] : no[i])
OF_VECTORS vec<T, N> min(vec<T, N> a, vec<T, N> b) EACH(min(a[i], b[i]))
OF_VECTORS vec<T, N> max(vec<T, N> a, vec<T, N> b) EACH(max(a[i], b[i]))
OF_VECTORS vec<T, N> abs(vec<T, N> x) EACH(abs(x[i]))
OF_VECTORS vec<T, N> clamp(vec<T, N> x, T low, T high) EACH(clamp(x[i], low, high))
OF_VECTORS vec<T, N> exp(vec<T, N> x) EACH(exp(x[i]))
OF_VECTORS vec<T, N> fma(vec<T, N> a, vec<T, N> b, vec<T, N> c) EACH(fma(a[i], b[i], c[i]))

#define TOTAL(value) { T total = 0; for (int i = 0; i < N; i++) total = value; return total; }
OF_VECTORS T dot(vec<T, N> a, vec<T, N> b) TOTAL(total + a[i] * b[i])
OF_VECTORS T any(vec<T, N> x) TOTAL(total | x[i])
OF_VECTORS T all(vec<T, N> x) { return !any(!x); }

// Invocations run one after another.
typedef uint atomic_uint;
enum { memory_order_relaxed };
#define ATOMIC(name, value) \
  inline uint atomic_fetch_##name##_explicit(uint *at, uint b, int) { uint a = *at; return *at = value, a; }
ATOMIC(add, a + b) ATOMIC(and, a & b) ATOMIC(or, a | b) ATOMIC(max, max(a, b)) ATOMIC(min, min(a, b))
inline uint atomic_load_explicit(const uint *at, int) { return *at; }
inline void atomic_store_explicit(uint *at, uint value, int) { *at = value; }

// With barriers, each invocation is a coroutine that yields at them.
enum mem_flags { mem_device, mem_threadgroup };
static ucontext_t scheduler, *running;
static bool has_yielded;
inline void threadgroup_barrier(int) { has_yielded = true, swapcontext(running, &scheduler); }

template <int SIZE, bool HAS_BARRIERS> void run_workgroup(void (*invocation)(uint)) {
  if constexpr (HAS_BARRIERS) {
    static ucontext_t members[SIZE];
    static char stacks[SIZE][1 << 17];
    for (int i = 0; i < SIZE; i++) {
      getcontext(&members[i]);
      members[i].uc_stack = {.ss_sp = stacks[i], .ss_size = sizeof stacks[i]}, members[i].uc_link = &scheduler;
      makecontext(&members[i], (void (*)())invocation, 1, i);
    }
    // All reach the same barriers, and so end in the same round.
    do {
      has_yielded = false;
      for (running = members; running < members + SIZE; running++) swapcontext(&scheduler, running);
    } while (has_yielded);
  } else {
    for (int i = 0; i < SIZE; i++) invocation(i);
  }
}
}

using metal::uint2;
