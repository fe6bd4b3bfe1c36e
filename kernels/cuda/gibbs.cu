// A Gibbs sampler's draw of each vector given the other side's. A block takes one row at a time.
//
// One block would take longer over a popular item than the card over all others. So all entries are
// cut into pieces of `piece`, and those that lie wholly within a row have blocks of their own.

constexpr int WIDTH = HELD * LANES, QUADS = WIDTH / 4;
constexpr int STRIDE = WIDTH + 1;  // of the system, so that a column lies in all banks
constexpr int STAGED = 2048 / WIDTH < 64 ? 2048 / WIDTH : 64;  // ratings in shared memory at once
constexpr int SUMS = WIDTH * STRIDE + WIDTH;  // a piece's system, and then its right-hand side
constexpr bool IS_SHARED = WIDTH * STRIDE * sizeof(real) <= SHARED_SYSTEM_BYTES;

struct Evidence {
    const int *indices;
    const real *values;
    const Quad *design;
    const real *offsets;

    __device__ real target(whole entry) const {
        return (values[entry] - offsets[indices[entry]]) * design[(whole)indices[entry] * QUADS].at[0];
    }
};

// A run of entries, less `gap` of them from `gap_start` on.
struct Entries {
    whole first, count, gap_start, gap;

    __device__ whole operator[](whole k) const { return first + k + (first + k < gap_start ? 0 : gap); }
};

// What a row's own block takes: all but its whole pieces.
__device__ inline Entries outside_pieces(const whole *indptr, whole row, whole piece) {
    whole start = (indptr[row] + piece - 1) / piece * piece, stop = indptr[row + 1] / piece * piece;
    whole gap = stop > start ? stop - start : 0;
    return {indptr[row], indptr[row + 1] - indptr[row] - gap, start, gap};
}

// The row that has all of this block's piece, or -1.
__device__ inline whole row_of_piece(const whole *indptr, whole rows, whole piece) {
    whole row = row_of(indptr, rows, blockIdx.x * piece);
    return indptr[row + 1] >= (blockIdx.x + 1) * piece ? row : -1;
}

// Σ (t - x · draw)². The whole block must call it.
__device__ inline real misfit(const Evidence &evidence, const Entries &entries, const real *draw) {
    real loss = 0;
    for (whole k = threadIdx.x; k < entries.count; k += blockDim.x) {
        real error = -evidence.target(entries[k]);
        for (int quad = 0; quad < QUADS; ++quad) {
            Quad x = evidence.design[(whole)evidence.indices[entries[k]] * QUADS + quad];
            for (int i = 0; i < 4; ++i) error += x.at[i] * draw[4 * quad + i];
        }
        loss += error * error;
    }
    return block_sum(loss);
}

// system = any precision + weight Σ x xᵀ and side += weight Σ t x, over some entries. A thread sums
// 4 by 4 of the system in registers; a wide one takes several passes over the entries.
__device__ inline void build(const Evidence &evidence, const Entries &entries, real weight,
                             const real *precision, real *system, real *side) {
    __shared__ Quad rows[STAGED][QUADS];
    __shared__ real targets[STAGED];
    for (int pass = 0; pass < QUADS * QUADS; pass += blockDim.x) {
        int tile = pass + threadIdx.x, down = tile / QUADS, along = tile % QUADS;
        bool has_tile = tile < QUADS * QUADS && down <= along;  // the upper triangle is enough
        Quad sums[4] = {};
        for (whole start = 0; start < entries.count; start += STAGED) {
            int count = entries.count - start < STAGED ? entries.count - start : STAGED;
            for (int cell = threadIdx.x; cell < count * QUADS; cell += blockDim.x) {
                whole other = evidence.indices[entries[start + cell / QUADS]];
                rows[cell / QUADS][cell % QUADS] = evidence.design[other * QUADS + cell % QUADS];
            }
            if (pass == 0 && threadIdx.x < count)
                targets[threadIdx.x] = evidence.target(entries[start + threadIdx.x]);
            __syncthreads();
            for (int entry = 0; has_tile && entry < count; ++entry) {
                Quad a = rows[entry][down], b = rows[entry][along];
                for (int i = 0; i < 4; ++i)
                    for (int j = 0; j < 4; ++j) sums[i].at[j] += a.at[i] * b.at[j];
            }
            for (int k = threadIdx.x; pass == 0 && k < WIDTH; k += blockDim.x) {
                real sum = 0;
                for (int entry = 0; entry < count; ++entry) sum += targets[entry] * rows[entry][k / 4].at[k % 4];
                side[k] += weight * sum;
            }
            __syncthreads();
        }
        if (!has_tile) continue;
        for (int i = 0; i < 4; ++i)
            for (int j = 0; j < 4; ++j) {
                int row = 4 * down + i, column = 4 * along + j;
                real prior = precision ? precision[row * WIDTH + column] : 0;
                system[row * STRIDE + column] = prior + weight * sums[i].at[j];
            }
    }
    __syncthreads();
}

// Cholesky's elimination. Row k of the factor R is then roots[k] times row k of the system, and the
// y of Rᵀy = side is roots times `side`. Leaving them unscaled saves a barrier in each step.
__device__ inline void eliminate(real *system, real *side, real *roots, const real *precision, int units) {
    for (int k = 0; k < units; ++k) {
        const real *line = system + k * STRIDE;
        // No true pivot is below the prior's, but rounding can make one so.
        real least = precision[k * WIDTH + k] * (real)LEAST_PIVOT;
        real inverse = 1 / (line[k] > least ? line[k] : least);
        for (int cell = (k + 1) * WIDTH + threadIdx.x; cell < units * WIDTH; cell += blockDim.x) {
            int i = cell / WIDTH, j = cell % WIDTH;
            if (j >= i && j < units) system[i * STRIDE + j] -= line[i] * inverse * line[j];
            if (j == 0) side[i] -= line[i] * inverse * side[k];
        }
        if (threadIdx.x == 0) roots[k] = sqrt(inverse);
        __syncthreads();
    }
}

#define EVIDENCE PATTERN, const real *values, const real *design, const real *offsets, const real *weights

// `sums` starts as zeros.
KERNEL sum_pieces(EVIDENCE, whole rows, whole piece, real *sums) {
    whole row = row_of_piece(indptr, rows, piece);
    real *own = sums + (whole)blockIdx.x * SUMS;
    if (row >= 0)
        build({indices, values, (const Quad *)design, offsets}, {blockIdx.x * piece, piece, 0, 0},
              weights[row], nullptr, own, own + WIDTH * STRIDE);
}

// `systems` is each block's scratch, for a system that is too large for shared memory.
KERNEL draw_vectors(EVIDENCE, whole rows, whole piece, const real *sums, const real *precision,
                    whole units, double overrelaxation, const real *noise, real *centres, real *draws,
                    double *losses, real *systems) {
    __shared__ real near_system[IS_SHARED ? WIDTH * STRIDE : 1];
    __shared__ real roots[WIDTH], centre[WIDTH], fresh[WIDTH];
    real *system = IS_SHARED ? near_system : systems + (whole)blockIdx.x * WIDTH * STRIDE;
    const Evidence evidence = {indices, values, (const Quad *)design, offsets};
    for (whole row = blockIdx.x; row < rows; row += gridDim.x) {
        for (int k = threadIdx.x; k < WIDTH; k += blockDim.x) centre[k] = centres[row * WIDTH + k];
        Entries entries = outside_pieces(indptr, row, piece);
        build(evidence, entries, weights[row], precision, system, centre);
        for (int cell = threadIdx.x; entries.gap && cell < SUMS; cell += blockDim.x) {
            const real *first = sums + entries.gap_start / piece * SUMS + cell;
            real sum = 0;
#pragma unroll 8
            for (whole number = 0; number < entries.gap / piece; ++number) sum += first[number * SUMS];
            if (cell >= WIDTH * STRIDE) centre[cell - WIDTH * STRIDE] += sum;
            else if (cell % STRIDE >= cell / STRIDE && cell % STRIDE < WIDTH) system[cell] += sum;
        }
        __syncthreads();
        eliminate(system, centre, roots, precision, units);

        // centre = R⁻¹y and fresh = R⁻¹ noise. Until its own step, an entry is its equation's rest.
        for (int k = threadIdx.x; k < units; k += blockDim.x) fresh[k] = noise[row * WIDTH + k] / roots[k];
        __syncthreads();
        for (int k = units - 1; k > 0; --k) {
            real inverse = roots[k] * roots[k];
            for (int i = threadIdx.x; i < k; i += blockDim.x) {
                real above = system[i * STRIDE + k] * inverse;
                centre[i] -= above * centre[k], fresh[i] -= above * fresh[k];
            }
            __syncthreads();
        }
        for (int k = threadIdx.x; k < WIDTH; k += blockDim.x) {
            whole at = row * WIDTH + k;
            real mean = 0, draw = 0;
            if (k < units) {
                real inverse = roots[k] * roots[k], spread = sqrt(1 - overrelaxation * overrelaxation);
                mean = centre[k] * inverse;
                draw = mean + (mean - draws[at]) * (real)overrelaxation + fresh[k] * inverse * spread;
            }
            centres[at] = mean, draws[at] = fresh[k] = draw;
        }
        __syncthreads();

        real loss = misfit(evidence, entries, fresh);
        if (threadIdx.x == 0) losses[row] = loss;
        __syncthreads();
    }
}

KERNEL piece_losses(EVIDENCE, whole rows, whole piece, const real *draws, real *out) {
    whole row = row_of_piece(indptr, rows, piece);
    if (row < 0) return;
    const Evidence evidence = {indices, values, (const Quad *)design, offsets};
    real loss = misfit(evidence, {blockIdx.x * piece, piece, 0, 0}, draws + row * WIDTH);
    if (threadIdx.x == 0) out[blockIdx.x] = loss;
}

KERNEL add_piece_losses(whole rows, const whole *indptr, whole piece, const real *of_pieces,
                        double *losses) {
    if (thread_number() >= rows) return;
    Entries entries = outside_pieces(indptr, thread_number(), piece);
    double sum = 0;
    for (whole at = 0; at < entries.gap / piece; ++at) sum += of_pieces[entries.gap_start / piece + at];
    losses[thread_number()] += sum;
}
