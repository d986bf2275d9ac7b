// The kernels that pass over rows once. Each parameter struct has its twin in ../launch.rs.
#pragma once

typedef unsigned short Half;
typedef unsigned long long Offset;

constexpr int THREADS = 128;
constexpr float LOG2_E = 1.4426950409f;

// Four neighbouring elements of a row. With a width that is a multiple of four they move as one access.
struct Four {
    float at[4];
};

template <class T>
DEVICE Four load_four(const Half* row, unsigned column, unsigned width) {
    Four four;
    if (width % 4 == 0 && column < width) {
        const uint2 words = *reinterpret_cast<const uint2*>(row + column);
        four = {{T::widen(Half(words.x)), T::widen(Half(words.x >> 16)), T::widen(Half(words.y)),
                 T::widen(Half(words.y >> 16))}};
    } else {
#pragma unroll
        for (int i = 0; i < 4; i++) four.at[i] = column + i < width ? T::widen(row[column + i]) : 0.0f;
    }
    return four;
}

DEVICE Four load_four_floats(const float* row, unsigned column, unsigned width) {
    Four four;
    if (width % 4 == 0 && column < width) {
        const float4 values = *reinterpret_cast<const float4*>(row + column);
        four = {{values.x, values.y, values.z, values.w}};
    } else {
#pragma unroll
        for (int i = 0; i < 4; i++) four.at[i] = column + i < width ? row[column + i] : 0.0f;
    }
    return four;
}

template <class T>
DEVICE void store_four(Half* row, unsigned column, unsigned width, const Four& four) {
    if (width % 4 == 0 && column < width) {
        *reinterpret_cast<uint2*>(row + column) = {T::pack(four.at[0], four.at[1]), T::pack(four.at[2], four.at[3])};
    } else {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (column + i < width) row[column + i] = Half(T::pack(four.at[i], 0.0f));
        }
    }
}

// The sum over each aligned group of LANES lanes. The whole warp must call it.
template <int LANES>
DEVICE float lane_sum(float value) {
#pragma unroll
    for (int mask = LANES / 2; mask > 0; mask /= 2) value += from_lane_xor(value, mask);
    return value;
}

DEVICE float block_sum(float value, float (&partial)[THREADS / 32]) {
    value = lane_sum<32>(value);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    return partial[0] + partial[1] + partial[2] + partial[3];
}

struct Normalize {
    const Half* input;
    const float* weight;  // null to only pad
    const float* bias;    // null for an RMS norm
    Half* output;
    unsigned width, padded_width;
    float epsilon;
    unsigned unused;
};

// One block for each row.
template <class T>
DEVICE void normalize(const Normalize p) {
    __shared__ float partial[2][THREADS / 32];
    const Half* input = p.input + Offset(blockIdx.x) * p.width;
    float mean = 0.0f, scale = 1.0f;
    if (p.bias) {
        for (unsigned column = 4 * threadIdx.x; column < p.width; column += 4 * THREADS) {
            const Four x = load_four<T>(input, column, p.width);
            mean += x.at[0] + x.at[1] + x.at[2] + x.at[3];
        }
        mean = block_sum(mean, partial[0]) / p.width;
    }
    if (p.weight) {
        float squares = 0.0f;
        for (unsigned column = 4 * threadIdx.x; column < p.width; column += 4 * THREADS) {
            const Four x = load_four<T>(input, column, p.width);
#pragma unroll
            for (int i = 0; i < 4; i++) squares += column + i < p.width ? (x.at[i] - mean) * (x.at[i] - mean) : 0.0f;
        }
        scale = rsqrtf(block_sum(squares, partial[1]) / p.width + p.epsilon);
    }
    for (unsigned column = 4 * threadIdx.x; column < p.padded_width; column += 4 * THREADS) {
        Four x = load_four<T>(input, column, p.width);
        if (p.weight) {
            const Four weight = load_four_floats(p.weight, column, p.width);
            const Four bias = load_four_floats(p.bias, column, p.bias ? p.width : 0);
#pragma unroll
            for (int i = 0; i < 4; i++) x.at[i] = (x.at[i] - mean) * scale * weight.at[i] + bias.at[i];
        }
        store_four<T>(p.output + Offset(blockIdx.x) * p.padded_width, column, p.padded_width, x);
    }
}

enum Activation : unsigned { SILU, GELU, GELU_TANH, QUICK_GELU };

struct Activate {
    const Half* input;
    const Half* residual;  // may be null
    Half* output;
    unsigned width;  // of the output
    Activation activation;
    unsigned gated;
    unsigned unused;
};

DEVICE float activated(float x, Activation activation) {
    if (activation == GELU) return 0.5f * x * (1.0f + erff(x * 0.7071067812f));
    const float slope = activation == SILU         ? 1.0f
                        : activation == QUICK_GELU ? 1.702f
                                                   : 1.5957691216f + 0.0713548163f * x * x;
    return __fdividef(x, 1.0f + fast_exp2(fminf(-LOG2_E * slope * x, 100.0f)));
}

// One block for each row.
template <class T>
DEVICE void activate(const Activate p) {
    const Offset row = Offset(blockIdx.x) * p.width;
    const Half* __restrict__ input = p.input + (p.gated ? 2 * row : row);
    Half* __restrict__ output = p.output + row;
#pragma unroll 2
    for (unsigned column = 4 * threadIdx.x; column < p.width; column += 4 * THREADS) {
        Four x = load_four<T>(input, column, p.width);
        const Four partner = p.gated ? load_four<T>(input + p.width, column, p.width) : Four{{1.0f, 1.0f, 1.0f, 1.0f}};
        const Four residual = p.residual ? load_four<T>(p.residual + row, column, p.width) : Four{};
#pragma unroll
        for (int i = 0; i < 4; i++) x.at[i] = activated(x.at[i], p.activation) * partner.at[i] + residual.at[i];
        store_four<T>(output, column, p.width, x);
    }
}

struct Dequantize {
    // Blocks of 32 weights. Q8_0: an f16 step and 32 signed bytes. Q4_1: an f16 step, an f16 offset and 16 bytes, whose
    // low halves are the first 16 weights.
    const Half* blocks;
    Half* output;
    unsigned count;
    unsigned bits;
};

// One thread for every eight weights.
template <class T>
DEVICE void dequantize(const Dequantize p) {
    const unsigned first = 8 * (blockIdx.x * THREADS + threadIdx.x), within = first % 32;
    if (first >= p.count) return;
    const Half* block = p.blocks + Offset(first / 32) * (p.bits == 8 ? 17 : 10);
    const float step = F16::widen(block[0]), offset = p.bits == 8 ? 0.0f : F16::widen(block[1]);
    unsigned words[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const unsigned pair =
            p.bits == 8 ? block[1 + within / 2 + i] : block[2 + within % 16 / 2 + i] >> (within / 16 * 4);
        const int low = p.bits == 8 ? int((signed char)pair) : int(pair & 15);
        const int high = p.bits == 8 ? int((signed char)(pair >> 8)) : int(pair >> 8 & 15);
        words[i] = T::pack(low * step + offset, high * step + offset);
    }
    *reinterpret_cast<uint4*>(p.output + first) = {words[0], words[1], words[2], words[3]};
}

struct RotateAndStore {
    const Half* fused;
    const float* query_norm;  // null, as is key_norm, without head norms
    const float* key_norm;
    const float* cos;  // null, as is sin, without rotary positions
    const float* sin;
    const unsigned* slots;  // null where each row's slot is its number
    Half* queries;          // [row][head][element]
    Half* pool;             // [slot][key heads, then value heads][element]
    unsigned query_heads, key_heads, size;
    float epsilon;
};

// One block for each row, and 16 lanes for each head. A lane takes four elements of each half of the head.
template <class T>
DEVICE void rotate_and_store(const RotateAndStore p) {
    const unsigned row = blockIdx.x, half = p.size / 2, column = 4 * (threadIdx.x % 16);
    const unsigned heads = p.query_heads + 2 * p.key_heads;
    const Offset slot = p.slots ? p.slots[row] : row;
    const Four cos =
        p.cos ? load_four_floats(p.cos + Offset(row) * half, column, half) : Four{{1.0f, 1.0f, 1.0f, 1.0f}};
    const Four sin = p.sin ? load_four_floats(p.sin + Offset(row) * half, column, half) : Four{};
    for (unsigned first = 0; first < heads; first += THREADS / 16) {
        const unsigned head = first + threadIdx.x / 16;
        // Lanes past the last head go along with a width of zero, since the sum below needs the whole warp.
        const unsigned width = head < heads ? half : 0;
        const Half* from = p.fused + (Offset(row) * heads + head) * p.size;
        Four low = load_four<T>(from, column, width), high = load_four<T>(from + half, column, width);
        const bool is_query = head < p.query_heads, is_value = head >= p.query_heads + p.key_heads;
        if (p.query_norm) {
            float squares = 0.0f;
#pragma unroll
            for (int i = 0; i < 4; i++) squares += low.at[i] * low.at[i] + high.at[i] * high.at[i];
            const float scale = rsqrtf(lane_sum<16>(squares) / p.size + p.epsilon);
            const float* norm = is_query ? p.query_norm : p.key_norm;
            const Four low_weight = load_four_floats(norm, column, half);
            const Four high_weight = load_four_floats(norm + half, column, half);
#pragma unroll
            for (int i = 0; i < 4 && !is_value; i++) {
                low.at[i] *= scale * low_weight.at[i];
                high.at[i] *= scale * high_weight.at[i];
            }
        }
#pragma unroll
        for (int i = 0; i < 4 && !is_value; i++) {
            const float turned = low.at[i] * cos.at[i] - high.at[i] * sin.at[i];
            high.at[i] = high.at[i] * cos.at[i] + low.at[i] * sin.at[i];
            low.at[i] = turned;
        }
        Half* to = is_query ? p.queries + (Offset(row) * p.query_heads + head) * p.size
                            : p.pool + (slot * 2 * p.key_heads + (head - p.query_heads)) * p.size;
        store_four<T>(to, column, width, low);
        store_four<T>(to + half, column, width, high);
    }
}
