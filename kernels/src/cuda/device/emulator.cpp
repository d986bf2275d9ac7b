// Runs kernels.cu on a CPU, for tests on machines without a GPU.
//
// Each thread of a block is a coroutine. The warp-wide instructions follow the layouts in the PTX manual. To bring out
// a missing barrier, each warp runs ahead as far as it can, and a copy's target holds NaN until the copy is awaited.

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define DEVICE static inline
#define KERNEL static
#define __shared__ static thread_local
#define __align__(bytes) __attribute__((aligned(bytes)))

using std::min;

struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
struct alignas(16) float4 {
    float x, y, z, w;
};

namespace {

constexpr int BLOCK_THREADS = 128;

enum State { RUNNING, AWAITING_WARP, AWAITING_BLOCK, FINISHED };

struct Copy {
    unsigned short* to;
    const unsigned short* from;  // null to clear
};

// What a lane shows to the others in a warp-wide instruction.
struct Offer {
    float floats[12];
    const unsigned short* row;
};

struct Thread {
    ucontext_t context;
    std::vector<char> stack = std::vector<char>(64 << 10);
    State state;
    std::vector<Copy> copies;
    // Two in turn, since a lane may reach the next instruction while another still reads this one's.
    Offer offers[2];
    unsigned exchanges;
};

struct Index {
    unsigned x, y;
};
thread_local Index threadIdx, blockIdx;
thread_local std::vector<Thread> threads(BLOCK_THREADS);
thread_local ucontext_t scheduler;

void require(bool condition, const char* fault) {
    if (condition) return;
    std::fprintf(stderr, "emulated kernel fault: %s\n", fault);
    std::abort();
}

void wait_as(State state) {
    threads[threadIdx.x].state = state;
    swapcontext(&threads[threadIdx.x].context, &scheduler);
}

// Returns a function from a lane's number to its offer.
auto exchange(const Offer& offer) {
    const unsigned turn = threads[threadIdx.x].exchanges++ % 2;
    threads[threadIdx.x].offers[turn] = offer;
    wait_as(AWAITING_WARP);
    return [warp = &threads[threadIdx.x / 32 * 32], turn](unsigned lane) -> const Offer& {
        return warp[lane].offers[turn];
    };
}

template <class To, class From>
To bits_as(From from) {
    return __builtin_bit_cast(To, from);
}

template <class T>
struct Narrow {
    static unsigned pack(float low, float high) { return T::narrow(low) | unsigned(T::narrow(high)) << 16; }

    static void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
        const unsigned words[6] = {a[0], a[1], a[2], a[3], b0, b1};
        Offer own;
        for (int i = 0; i < 12; i++) own.floats[i] = T::widen(words[i / 2] >> i % 2 * 16);
        const auto offer_of = exchange(own);
        for (unsigned i = 0; i < 4; i++) {
            const unsigned lane = threadIdx.x % 32, row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
            for (unsigned k = 0; k < 16; k++) {
                const float left = offer_of(row % 8 * 4 + k % 8 / 2).floats[k / 8 * 4 + row / 8 * 2 + k % 2];
                sums[i] += left * offer_of(column * 4 + k % 8 / 2).floats[8 + k / 8 * 2 + k % 2];
            }
        }
    }
};

struct Bf16 : Narrow<Bf16> {
    static float widen(unsigned short bits) { return bits_as<float>(unsigned(bits) << 16); }
    static unsigned short narrow(float value) {
        const unsigned bits = bits_as<unsigned>(value);
        return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
};

struct F16 : Narrow<F16> {
    static float widen(unsigned short bits) { return bits_as<_Float16>(bits); }
    static unsigned short narrow(float value) { return bits_as<unsigned short>(_Float16(value)); }
};

void load_matrices(unsigned (&words)[4], const unsigned short* row, bool transposed = false) {
    require(std::uintptr_t(row) % 16 == 0, "a matrix row is not aligned");
    const auto offer_of = exchange({{}, row});
    const unsigned across = threadIdx.x % 32 / 4, along = threadIdx.x % 4 * 2;
    for (unsigned matrix = 0; matrix < 4; matrix++) {
        const auto element = [&](unsigned at) {
            return unsigned(transposed ? offer_of(8 * matrix + at).row[across] : offer_of(8 * matrix + across).row[at]);
        };
        words[matrix] = element(along) | element(along + 1) << 16;
    }
}

void load_matrices_transposed(unsigned (&words)[4], const unsigned short* row) { load_matrices(words, row, true); }

void start_copy(unsigned short* to, const unsigned short* from, bool present) {
    require((std::uintptr_t(to) | std::uintptr_t(from)) % 16 == 0, "a copy is not aligned");
    std::memset(to, 0xff, 16);
    threads[threadIdx.x].copies.push_back({to, present ? from : nullptr});
}

void await_copies() {
    for (const Copy copy : threads[threadIdx.x].copies)
        copy.from ? std::memcpy(copy.to, copy.from, 16) : std::memset(copy.to, 0, 16);
    threads[threadIdx.x].copies.clear();
}

void __syncthreads() { wait_as(AWAITING_BLOCK); }
float from_lane_xor(float value, int mask) { return exchange({{value}, nullptr})((threadIdx.x % 32) ^ mask).floats[0]; }
float fast_exp2(float x) { return std::exp2(x); }
float rsqrtf(float x) { return 1.0f / std::sqrt(x); }
float __fdividef(float x, float y) { return x / y; }

}  // namespace

#include "kernels.cu"

namespace {

struct Kernel {
    const char* name;
    std::size_t parameter_bytes;
    void (*run)(const void*);
};

#define LIST(name, Parameters, ...) \
    {#name, sizeof(Parameters), [](const void* parameters) { name(*static_cast<const Parameters*>(parameters)); }},
const Kernel KERNELS[] = {FOR_EACH_KERNEL(LIST, Bf16, bf16) FOR_EACH_KERNEL(LIST, F16, f16)};

thread_local const Kernel* current_kernel;
thread_local const void* current_parameters;

void run_thread() {
    current_kernel->run(current_parameters);
    require(threads[threadIdx.x].copies.empty(), "a thread ended with copies under way");
    wait_as(FINISHED);
}

// Runs a warp up to the next barrier, or to its end, and says which.
State run_warp(unsigned first) {
    for (;;) {
        for (threadIdx.x = first; threadIdx.x < first + 32; threadIdx.x++)
            swapcontext(&scheduler, &threads[threadIdx.x].context);
        const State state = threads[first].state;
        for (unsigned lane = 0; lane < 32; lane++)
            require(threads[first + lane].state == state, "a warp's lanes parted");
        if (state != AWAITING_WARP) return state;
    }
}

}  // namespace

extern "C" void imjudge_emulate_block(const char* name, const void* parameters, std::size_t bytes, unsigned x,
                                      unsigned y) {
    const auto is_named = [&](const Kernel& kernel) { return std::strcmp(kernel.name, name) == 0; };
    current_kernel = std::find_if(std::begin(KERNELS), std::end(KERNELS), is_named);
    require(current_kernel != std::end(KERNELS), "no kernel has this name");
    require(current_kernel->parameter_bytes == bytes, "the parameters have another size");
    current_parameters = parameters;
    blockIdx = {x, y};
    for (Thread& thread : threads) {
        getcontext(&thread.context);
        thread.context.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
        makecontext(&thread.context, run_thread, 0);
        thread.exchanges = 0;
    }
    for (State state = RUNNING; state != FINISHED;) {
        state = run_warp(0);
        for (unsigned first = 32; first < BLOCK_THREADS; first += 32)
            require(run_warp(first) == state, "a warp missed a barrier");
    }
}
