// What every kernel file starts with. The launcher defines `real` and the names in capitals.
// Kernels take pointers, `whole` and `double` only. None uses atomics, so results are repeatable.

typedef long long whole;
typedef unsigned long long bits;

#define KERNEL extern "C" __global__ void
#define ALL_LANES 0xffffffffu

// The named tuples of layout.py, flattened.
#define PATTERN const whole *indptr, const int *indices
#define LINK whole kind, double origin, double gain, double centre, double stretch
#define PARAMETER real *value, real *mean, real *variance, const real *penalty, const real *rate_multiplier
#define OPTIMIZER whole rule, const real *rates, const whole *step

__device__ inline whole thread_number() { return (whole)blockIdx.x * blockDim.x + threadIdx.x; }

// The sum over each group of `lanes` neighbours. The whole warp must call it.
__device__ inline real lane_sum(real x, int lanes) {
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        x += __shfl_xor_sync(ALL_LANES, x, distance);
    return x;
}

// The sum over a block of whole warps, which all of its threads must call, and all of them get.
__device__ inline real block_sum(real x) {
    __shared__ real of_warps[32];
    x = lane_sum(x, 32);
    if (blockDim.x == 32) return x;
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = x;
    __syncthreads();
    x = 0;
    for (int warp = 0; warp < blockDim.x / 32; ++warp) x += of_warps[warp];
    return x;
}

// The row of a CSR matrix that has this entry.
__device__ inline whole row_of(const whole *indptr, whole rows, whole entry) {
    whole row = 0;
    for (whole above = rows; above - row > 1;) {
        whole middle = (row + above) / 2;
        if (indptr[middle] <= entry) row = middle;
        else above = middle;
    }
    return row;
}

// Four neighbouring columns, which move in one instruction.
struct alignas(4 * sizeof(real)) Quad {
    real at[4];
};

__device__ inline real activation(whole kind, real x) {
    if (kind == SIGMOID) return 1 / (1 + exp(-x));
    if (kind == TANH) return tanh(x);
    return kind == RELU && x < 0 ? 0 : x;
}

// The derivative of an activation where its value is y.
__device__ inline real slope(whole kind, real y) {
    if (kind == SIGMOID) return y - y * y;
    if (kind == TANH) return 1 - y * y;
    return kind != RELU || y > 0;
}

struct Linked {
    real prediction, slope;
};

__device__ inline Linked linked(LINK, real score) {
    real y = activation(kind, (real)centre + (real)stretch * score);
    return {(real)origin + (real)gain * y, (real)(gain * stretch) * slope(kind, y)};
}

// The same draws as the CPU's: SplitMix64 (Steele, Lea and Flood 2014).
__device__ inline bits mix(bits x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
    return x ^ (x >> 31);
}

__device__ inline float uniform(bits seed, bits stream, bits position) {
    const bits golden = 0x9E3779B97F4A7C15ull;
    bits key = mix(mix(seed + golden) + stream * golden);
    return (int)(mix(key + position * golden) >> 40) / 16777216.0f;
}

// One parameter and its moments, held in registers.
struct Entry {
    real value, mean, variance;

    __device__ void load(whole rule, const real *values, const real *means, const real *variances,
                         whole at) {
        value = values[at];
        mean = rule == SGD ? 0 : means[at];
        variance = rule == ADAM ? variances[at] : 0;
    }

    __device__ void apply(whole rule, real gradient, real rate, real epsilon) {
        if (rule == SGD) {
            value -= rate * gradient;
        } else if (rule == ADAM) {
            mean = (real)ADAM_BETA1 * mean + (real)(1 - ADAM_BETA1) * gradient;
            variance = (real)ADAM_BETA2 * variance + (real)(1 - ADAM_BETA2) * gradient * gradient;
            value -= rate * mean / (sqrt(variance) + epsilon);
        } else {
            mean += gradient;
        }
    }

    __device__ void store(whole rule, real *values, real *means, real *variances, whole at) const {
        values[at] = value;
        if (rule != SGD) means[at] = mean;
        if (rule == ADAM) variances[at] = variance;
    }
};
