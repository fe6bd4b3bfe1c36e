// Runs CUDA kernels on the host, for tests. Blocks run one after another. Each thread of a block
// is a fibre, which runs until it ends or must wait at a barrier or a shuffle.

#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <string>
#include <utility>

#define __global__
#define __device__
#define __shared__ static

using std::exp, std::sqrt, std::tanh;

struct Dim {
    unsigned x, y, z;
};
static Dim threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {

struct Barrier {
    int members, waiting, passes;

    void release_if_full() {
        if (waiting && waiting == members) waiting = 0, ++passes;
    }
};

struct Fibre {
    jmp_buf place;
    bool made, running;
    const Barrier *blocked_at;
    int pass, shuffles;
    double offered[2];  // two, so that a lane may run one shuffle ahead of its neighbours
};

static Fibre fibres[1024];
static Barrier block, warps[32];
static jmp_buf scheduler;
static int current;
static std::function<void()> body;

static void yield() {
    if (!_setjmp(fibres[current].place)) _longjmp(scheduler, 1);
}

static void wait(Barrier &barrier) {
    fibres[current].blocked_at = &barrier, fibres[current].pass = barrier.passes;
    ++barrier.waiting, barrier.release_if_full();
    yield();
}

static void live() {
    for (;; yield()) {
        body();
        fibres[current].running = false;
        --block.members, block.release_if_full();  // a warp does not forgive a lane that has left
    }
}

__attribute__((noinline)) static void resume(int thread) {
    current = thread, threadIdx = {thread % blockDim.x, thread / blockDim.x, 0};
    if (_setjmp(scheduler)) return;
    if (fibres[thread].made) _longjmp(fibres[thread].place, 1);
    fibres[thread].made = true;
    ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_size = 1 << 18, start.uc_stack.ss_sp = malloc(1 << 18);
    makecontext(&start, live, 0);
    setcontext(&start);
}

// False if its threads wait for each other for ever.
static bool run_block(bool backwards) {
    int count = blockDim.x * blockDim.y;
    block = {count, 0, 0};
    for (Barrier &warp : warps) warp = {32, 0, 0};
    for (int thread = 0; thread < count; ++thread)
        fibres[thread].running = true, fibres[thread].blocked_at = nullptr, fibres[thread].shuffles = 0;
    while (block.members) {
        bool moved = false;
        for (int turn = 0; turn < count; ++turn) {
            int thread = backwards ? count - 1 - turn : turn;
            Fibre &fibre = fibres[thread];
            if (!fibre.running || (fibre.blocked_at && fibre.blocked_at->passes == fibre.pass)) continue;
            fibre.blocked_at = nullptr, moved = true;
            resume(thread);
        }
        if (!moved) {
            for (Fibre &fibre : fibres) fibre.made = false;
            return false;
        }
    }
    return true;
}

template <class T> const char *name;
template <> const char *name<long long> = "int64";
template <> const char *name<double> = "float64";
template <> const char *name<float> = "float32";
template <> const char *name<int> = "int32";

template <class T> std::string described() {
    using Element = std::remove_cv_t<std::remove_pointer_t<T>>;
    return std::string(name<Element>) + (std::is_pointer_v<T> ? "* " : " ");
}

template <class... Types> const char *signature(void (*)(Types...)) {
    static const std::string text = (described<Types>() + ...);
    return text.c_str();
}

template <class... Types, size_t... At>
void call(void (*kernel)(Types...), void **arguments, std::index_sequence<At...>) {
    kernel(*static_cast<Types *>(arguments[At])...);
}

template <class... Types>
bool launch(void (*kernel)(Types...), const Dim *shape, void **arguments, bool backwards) {
    gridDim = shape[0], blockDim = shape[1];
    body = [=] { call(kernel, arguments, std::index_sequence_for<Types...>()); };
    long count = (long)gridDim.x * gridDim.y;
    for (long turn = 0; turn < count; ++turn) {
        long number = backwards ? count - 1 - turn : turn;
        blockIdx = {unsigned(number % gridDim.x), unsigned(number / gridDim.x), 0};
        if (!run_block(backwards)) return false;
    }
    return true;
}

}  // namespace emulation

static void __syncthreads() { emulation::wait(emulation::block); }

template <class T> T __shfl_sync(unsigned, T value, int lane) {
    using namespace emulation;
    int slot = fibres[current].shuffles++ % 2;
    fibres[current].offered[slot] = value;
    wait(warps[current / 32]);
    return fibres[current / 32 * 32 + lane].offered[slot];
}

template <class T> T __shfl_xor_sync(unsigned lanes, T value, int distance) {
    return __shfl_sync(lanes, value, emulation::current % 32 ^ distance);
}

// All else is hidden, or libraries of other sizes would share an inline function's shared memory.
#define VISIBLE extern "C" __attribute__((visibility("default")))
#define EXPORT(kernel)                                                                 \
    VISIBLE const char *signature_##kernel() { return emulation::signature(kernel); } \
    VISIBLE int launch_##kernel(const Dim *shape, void **arguments, int backwards) {  \
        return emulation::launch(kernel, shape, arguments, backwards);                 \
    }
