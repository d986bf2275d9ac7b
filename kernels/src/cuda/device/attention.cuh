// Attention on the tensor cores, with a running softmax: scores never leave the registers.
//
// A block takes one key-value head and one tile of a run's queries. Queries are numbered row by row through the heads
// of the group, so that even a single decoding row shares its keys among them. The structs have twins in ../launch.rs.
#pragma once

#include "rows.cuh"

constexpr int KEY_BLOCK = 64;

struct Tile {
    unsigned first_row, output_row, rows;  // of the run
    unsigned first_query;
    unsigned context_start, context_length;
};

struct Attend {
    const Tile* tiles;
    const unsigned* contexts;  // the runs' slots; null where a key's slot is its place in this list
    const Half* queries;
    const Half* pool;
    Half* output;
    unsigned query_heads, key_heads, size;
    unsigned causal;
};

// SIZE is the head size rounded up; the excess is zeros. Each warp takes STRIPS strips of 16 queries.
template <class T, int SIZE, int STRIPS>
DEVICE void attend(const Attend p) {
    // The extra 16 bytes put the eight rows of a matrix in different banks.
    constexpr int STRIDE = SIZE + 8, PIECES = SIZE / 8, QUERIES = 64 * STRIPS;
    static_assert(QUERIES <= 2 * KEY_BLOCK, "the queries pass through the room for keys and values");
    __shared__ __align__(16) Half staged[2 * KEY_BLOCK * STRIDE];
    Half* const keys = staged;
    Half* const values = staged + KEY_BLOCK * STRIDE;

    const Tile tile = p.tiles[blockIdx.x];
    const unsigned head = blockIdx.y, group = p.query_heads / p.key_heads;
    const unsigned lane = threadIdx.x % 32, warp_first = threadIdx.x / 32 * 16 * STRIPS;
    const unsigned count = min(unsigned(QUERIES), tile.rows * group - tile.first_query);

    // Where one of the tile's queries lies in a [row][head][element] buffer, in which the run starts at `row`.
    const auto place = [&](unsigned row, unsigned query) {
        const unsigned index = tile.first_query + query;
        return (Offset(row + index / group) * p.query_heads + head * group + index % group) * p.size;
    };
    const auto visible_keys = [&](unsigned query) {
        const unsigned row = (tile.first_query + min(query, count - 1)) / group;
        return tile.context_length - (p.causal ? tile.rows - 1 - row : 0);
    };
    const unsigned visible = visible_keys(count - 1);
    // Two threads copy each key, or each value. Beyond the visible ones they write zeros.
    const auto stage = [&](Half* to, unsigned first, unsigned pool_head) {
        const unsigned key = threadIdx.x / 2, listed = tile.context_start + min(first + key, visible - 1);
        const Offset slot = p.contexts ? p.contexts[listed] : listed;
        const Half* from = p.pool + (slot * 2 * p.key_heads + pool_head) * p.size;
#pragma unroll
        for (int i = 0; i < PIECES / 2; i++) {
            const unsigned column = 8 * (2 * i + threadIdx.x % 2);
            const bool present = first + key < visible && column < p.size;
            start_copy(to + key * STRIDE + column, from + (present ? column : 0), present);
        }
    };

    for (unsigned piece = threadIdx.x; piece < QUERIES * PIECES; piece += THREADS) {
        const unsigned query = piece / PIECES, column = piece % PIECES * 8;
        const bool present = query < count && column < p.size;
        start_copy(staged + query * STRIDE + column, p.queries + (present ? place(tile.first_row, query) + column : 0),
                   present);
    }
    await_copies();
    __syncthreads();
    unsigned queries[STRIPS][SIZE / 16][4];
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) {
#pragma unroll
        for (int d = 0; d < SIZE / 16; d++) {
            load_matrices(queries[strip][d],
                          staged + (warp_first + 16 * strip + lane % 16) * STRIDE + 16 * d + lane / 16 * 8);
        }
    }
    __syncthreads();

    // Of each 16x8 product a lane holds two columns in each of two rows: elements 0 and 1, then 2 and 3.
    const unsigned own_row = lane / 4, own_column = lane % 4 * 2;
    const float scale = LOG2_E * rsqrtf(float(p.size));
    const bool has_queries = warp_first < count;
    const unsigned seen_by_whole_warp = visible_keys(warp_first);
    float mixed[STRIPS][SIZE / 8][4] = {}, highest[STRIPS][2], total[STRIPS][2] = {};
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) highest[strip][0] = highest[strip][1] = -1e30f;

    stage(keys, 0, head);
    for (unsigned first = 0; first < visible; first += KEY_BLOCK) {
        // The keys have arrived, and every warp is done with the last values.
        await_copies();
        __syncthreads();
        stage(values, first, p.key_heads + head);
        float scores[STRIPS][KEY_BLOCK / 8][4] = {};
        if (has_queries) {
#pragma unroll
            for (int d = 0; d < SIZE / 16; d++) {
#pragma unroll
                for (int k = 0; k < KEY_BLOCK / 16; k++) {
                    unsigned b[4];
                    load_matrices(b, keys + (16 * k + lane / 16 * 8 + lane % 8) * STRIDE + 16 * d + lane / 8 % 2 * 8);
#pragma unroll
                    for (int strip = 0; strip < STRIPS; strip++) {
                        T::mma(scores[strip][2 * k], queries[strip][d], b[0], b[1]);
                        T::mma(scores[strip][2 * k + 1], queries[strip][d], b[2], b[3]);
                    }
                }
            }
        }
        // The values have arrived, and every warp is done with these keys.
        await_copies();
        __syncthreads();
        if (first + KEY_BLOCK < visible) stage(keys, first + KEY_BLOCK, head);
        if (!has_queries) continue;

#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
#pragma unroll
            for (int row = 0; row < 2; row++) {
                if (first + KEY_BLOCK > seen_by_whole_warp) {
                    const unsigned seen = visible_keys(warp_first + 16 * strip + 8 * row + own_row);
#pragma unroll
                    for (int i = 0; i < KEY_BLOCK / 4; i++) {
                        if (first + i / 2 * 8 + own_column + i % 2 >= seen)
                            scores[strip][i / 2][2 * row + i % 2] = -INFINITY;
                    }
                }
                float peak = -INFINITY;
#pragma unroll
                for (int i = 0; i < KEY_BLOCK / 4; i++) peak = fmaxf(peak, scores[strip][i / 2][2 * row + i % 2]);
                peak = fmaxf(peak, from_lane_xor(peak, 1));
                peak = fmaxf(highest[strip][row], scale * fmaxf(peak, from_lane_xor(peak, 2)));
                const float decay = fast_exp2(highest[strip][row] - peak);
                highest[strip][row] = peak;
                total[strip][row] *= decay;
#pragma unroll
                for (int i = 0; i < KEY_BLOCK / 4; i++) {
                    float& score = scores[strip][i / 2][2 * row + i % 2];
                    score = fast_exp2(score * scale - peak);
                    total[strip][row] += score;
                }
#pragma unroll
                for (int i = 0; i < SIZE / 4; i++) mixed[strip][i / 2][2 * row + i % 2] *= decay;
            }
        }
#pragma unroll
        for (int k = 0; k < KEY_BLOCK / 16; k++) {
            // Two neighbouring products are laid out just as one left operand.
            unsigned weights[STRIPS][4];
#pragma unroll
            for (int strip = 0; strip < STRIPS; strip++) {
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    weights[strip][i] =
                        T::pack(scores[strip][2 * k + i / 2][i % 2 * 2], scores[strip][2 * k + i / 2][i % 2 * 2 + 1]);
                }
            }
#pragma unroll
            for (int d = 0; d < SIZE / 16; d++) {
                unsigned b[4];
                load_matrices_transposed(b, values + (16 * k + lane % 16) * STRIDE + 16 * d + lane / 16 * 8);
#pragma unroll
                for (int strip = 0; strip < STRIPS; strip++) {
                    T::mma(mixed[strip][2 * d], weights[strip], b[0], b[1]);
                    T::mma(mixed[strip][2 * d + 1], weights[strip], b[2], b[3]);
                }
            }
        }
    }

#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) {
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const float share = 1.0f / lane_sum<4>(total[strip][row]);
            const unsigned query = warp_first + 16 * strip + 8 * row + own_row;
            Half* to = p.output + place(tile.output_row, min(query, count - 1)) + own_column;
#pragma unroll
            for (int d = 0; d < SIZE / 8; d++) {
                const unsigned pair = T::pack(mixed[strip][d][2 * row] * share, mixed[strip][d][2 * row + 1] * share);
                if (query < count && 8 * d < p.size) *reinterpret_cast<unsigned*>(to + 8 * d) = pair;
            }
        }
    }
}
