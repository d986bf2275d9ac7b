// The kernels by the names under which ../launch.rs starts them. Each block has 128 threads.

#ifdef __CUDACC__
#include "primitives.cuh"
#endif
#include "attention.cuh"
#include "rows.cuh"

// The attention kernels' sizes and strips must agree with SHAPES in ../attention.rs.
#define FOR_EACH_KERNEL(DO, T, type)                                 \
    DO(normalize_##type, Normalize, normalize<T>)                    \
    DO(activate_##type, Activate, activate<T>)                       \
    DO(dequantize_##type, Dequantize, dequantize<T>)                 \
    DO(rotate_and_store_##type, RotateAndStore, rotate_and_store<T>) \
    DO(attend_32_##type, Attend, attend<T, 32, 1>)                   \
    DO(attend_64_##type, Attend, attend<T, 64, 2>)                   \
    DO(attend_80_##type, Attend, attend<T, 80, 2>)                   \
    DO(attend_128_##type, Attend, attend<T, 128, 1>)

#define DEFINE(name, Parameters, ...) \
    KERNEL void name(const Parameters parameters) { __VA_ARGS__(parameters); }

FOR_EACH_KERNEL(DEFINE, Bf16, bf16)
FOR_EACH_KERNEL(DEFINE, F16, f16)
