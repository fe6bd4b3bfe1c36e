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

// Adds `share` of the L2 term to one parameter's gradient, and takes the optimiser's step.
__device__ inline void update_entry(PARAMETER, OPTIMIZER, whole at, whole column, real gradient,
                                    real share) {
    Entry entry;
    entry.load(rule, value, mean, variance, at);
    gradient += penalty[column] * share * entry.value;
    entry.apply(rule, gradient, rate_multiplier[column] * rates[2 * *step], rates[2 * *step + 1]);
    entry.store(rule, value, mean, variance, at);
}
