/* The kernel language in CUDA C++, without any header. kernels/gpu/README.md lists what it offers.
 *
 * A kernel is a struct. Its buffers, shared arrays and file-scope variables are members, which end
 * up in registers as every function is inlined. */

typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define FUNCTION __device__ __forceinline__
#define CONTEXT const int context
#define PASS 0
#define STRUCT(name) struct name
#define INOUT(type) type &
#define DEREF(name) name
#define REF(variable) variable
#define MAKE(type) type

/* ---- Vectors, as CUDA's own have no arithmetic ----------------------------------------------- */

template <typename T> struct alignas(2 * sizeof(T)) vector2 {
    T x, y;
    vector2() = default;
    FUNCTION vector2(T first, T second) : x(first), y(second) {}
    friend FUNCTION vector2 operator+(vector2 a, vector2 b)
    {
        return vector2(a.x + b.x, a.y + b.y);
    }
};

#define DEFINE_OPERATOR(sign)                                                                      \
    friend FUNCTION vector4 operator sign(vector4 a, vector4 b)                                    \
    {                                                                                              \
        return vector4(a.x sign b.x, a.y sign b.y, a.z sign b.z, a.w sign b.w);                    \
    }                                                                                              \
    FUNCTION void operator sign##=(vector4 other) { *this = *this sign other; }

template <typename T> struct alignas(16) vector4 {
    T x, y, z, w;
    vector4() = default;
    FUNCTION vector4(T all) : x(all), y(all), z(all), w(all) {}
    FUNCTION vector4(T a, T b, T c, T d) : x(a), y(b), z(c), w(d) {}
    FUNCTION vector4(vector2<T> low, vector2<T> high) : x(low.x), y(low.y), z(high.x), w(high.y) {}
    FUNCTION T &operator[](uint lane) { return (&x)[lane]; }
    FUNCTION vector4 operator-() const { return vector4(-x, -y, -z, -w); }
    DEFINE_OPERATOR(+)
    DEFINE_OPERATOR(-)
    DEFINE_OPERATOR(*)
    DEFINE_OPERATOR(/)
};

template <typename T> FUNCTION vector4<T> max(vector4<T> a, vector4<T> b)
{
    return vector4<T>(max(a.x, b.x), max(a.y, b.y), max(a.z, b.z), max(a.w, b.w));
}

template <typename T> FUNCTION vector4<T> fma(vector4<T> a, vector4<T> b, vector4<T> c)
{
    return vector4<T>(fma(a.x, b.x, c.x), fma(a.y, b.y, c.y), fma(a.z, b.z, c.z),
                      fma(a.w, b.w, c.w));
}

#define uint2 vector2<uint>
#define float4 vector4<float>
#define int4 vector4<int>
#define uint4 vector4<uint>
#define double4 vector4<double>
#define long4 vector4<int64_t>

/* ---- Threads --------------------------------------------------------------------------------- */

/* What every kernel is given before its buffers and sizes. */
struct launch_place {
    uint first_group[3];
    uint depends; /* on the kernels before it */
};

#define group_x() (blockIdx.x + launched.place.first_group[0])
#define group_y() (blockIdx.y + launched.place.first_group[1])
#define group_z() (blockIdx.z + launched.place.first_group[2])
#define thread_index() threadIdx.x
#define group_barrier() __syncthreads()
#define subgroup_xor(x, mask) __shfl_xor_sync(0xffffffffu, x, mask)

/* From Hopper on, a kernel is launched while those before it still run, which hides the launch. One
 * that depends on them waits at its start, and only then lets the next be launched. Any other waits
 * at its end, so that whoever waits for it has waited for them all. No pointer is `restrict`, or a
 * load could be moved before the wait. */
FUNCTION void await_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

FUNCTION void begin_kernel(launch_place place)
{
    if (place.depends)
        await_earlier_kernels();
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

#define await_inputs() begin_kernel(launched.place)

FUNCTION void end_kernel(launch_place place)
{
    if (!place.depends && (threadIdx.x | blockIdx.x | blockIdx.y | blockIdx.z) == 0u)
        await_earlier_kernels();
}

/* ---- Atomics -------------------------------------------------------------------------------- */

#define compare_and_swap(memory, index, expected, wanted)                                          \
    atomicCAS(&READ_BACK(uint, memory, index), expected, wanted)
#define compare_and_swap_64(memory, index, expected, wanted)                                       \
    (int64_t)(atomicCAS(&READ_BACK(uint64_t, memory, index), expected, wanted))
#define atomic_add_i32(memory, index, addend) atomicAdd(&READ_BACK(int, memory, index), addend)
#define atomic_add_i64(memory, index, addend) atomicAdd(&READ_BACK(uint64_t, memory, index), addend)
#define atomic_add_f32(memory, index, addend) atomicAdd(&READ_BACK(float, memory, index), addend)

/* ---- Numbers --------------------------------------------------------------------------------- */

#define float_bits __float_as_uint
#define bits_float __uint_as_float
#define double_bits __double_as_longlong
#define bits_double __longlong_as_double
#define join_double(high, low) __hiloint2double(high, low)
#define multiply_high __umulhi

/* The library's keeps subnormal results, which weigh nothing in a softmax. */
FUNCTION float quick_exp2(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
#define exp2 quick_exp2

FUNCTION float widen_f16(uint bits)
{
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((uint16_t)bits));
    return x;
}
#define decode_f16 widen_f16
