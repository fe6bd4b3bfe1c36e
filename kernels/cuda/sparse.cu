// Products with a CSR matrix.

// A block sums one tile of one row: x runs across the tile's quads, and y shares out the entries,
// so that a long row does not hold the others up. `noise` to `columns` are a `Sampling`.
KERNEL spmm(PATTERN, const real *values, double noise, whole seed, const whole *step, whole first,
            const int *order, const int *columns, whole is_transposed, const real *dense, whole width,
            real *out) {
    __shared__ Quad parts[MOST_THREADS];
    whole row = blockIdx.x, quads = width / 4, quad = blockIdx.y * blockDim.x + threadIdx.x;
    Quad sum = {};
    if (quad < quads) {
        whole stop = indptr[row + 1], stream = *step;
        whole own = first + (is_transposed ? columns[row] : row << 32);
        real scale = (real)(1 / (1 - noise));
        float least = noise;
#pragma unroll 4
        for (whole entry = indptr[row] + threadIdx.y; entry < stop; entry += blockDim.y) {
            whole index = indices[entry], draw = own + (is_transposed ? index << 32 : index);
            bool is_kept = !least || uniform(seed, stream, draw) >= least;
            Quad term = is_kept ? ((const Quad *)dense)[index * quads + quad] : Quad{};
            real value = values[is_transposed ? order[entry] : entry] * scale;
            for (int k = 0; k < 4; ++k) sum.at[k] += value * term.at[k];
        }
    }
    parts[threadIdx.y * blockDim.x + threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y != 0 || quad >= quads) return;
    for (int y = 1; y < blockDim.y; ++y)
        for (int k = 0; k < 4; ++k) sum.at[k] += parts[y * blockDim.x + threadIdx.x].at[k];
    ((Quad *)out)[row * quads + quad] = sum;
}

// A team of neighbouring lanes takes one dot product. The whole warp must call it.
__device__ inline real dot(const real *left, const real *right, whole width) {
    real sum = 0;
    for (whole quad = threadIdx.x % TEAM; quad < width / 4; quad += TEAM) {
        Quad a = ((const Quad *)left)[quad], b = ((const Quad *)right)[quad];
        for (int k = 0; k < 4; ++k) sum += a.at[k] * b.at[k];
    }
    return lane_sum(sum, TEAM);
}

KERNEL score_pairs(LINK, const real *left, const int *rows, const real *right, const int *columns,
                   whole width, whole count, real *out) {
    whole pair = thread_number() / TEAM, safe = pair < count ? pair : count - 1;
    real score = dot(left + rows[safe] * width, right + columns[safe] * width, width);
    if (pair < count && threadIdx.x % TEAM == 0)
        out[pair] = linked(kind, origin, gain, centre, stretch, score).prediction;
}

// The entries of codes @ weights.T that are in the pattern. Teams take entries, not rows, so the
// work is even on long-tailed data.
KERNEL sample_scores(PATTERN, whole rows, const real *codes, const real *weights, whole width,
                     real *scores) {
    whole count = indptr[rows], entry = thread_number() / TEAM;
    whole safe = entry < count ? entry : count - 1, row = row_of(indptr, rows, safe);
    real score = dot(codes + row * width, weights + indices[safe] * width, width);
    if (entry < count && threadIdx.x % TEAM == 0) scores[entry] = score;
}

// A block turns a row's scores into the derivatives of their squared errors.
KERNEL squared_errors(PATTERN, const real *targets, const real *row_offsets,
                      const real *column_offsets, LINK, real *scores, double *losses) {
    whole row = blockIdx.x;
    real loss = 0;
    for (whole entry = indptr[row] + threadIdx.x; entry < indptr[row + 1]; entry += blockDim.x) {
        real score = scores[entry] + row_offsets[row] + column_offsets[indices[entry]];
        Linked y = linked(kind, origin, gain, centre, stretch, score);
        real error = y.prediction - targets[entry];
        scores[entry] = 2 * error * y.slope;
        loss += error * error;
    }
    loss = block_sum(loss);
    if (threadIdx.x == 0) losses[row] = loss;
}

// out += L R for two sparse matrices. A block has a row of L, and takes its entries in turn: a row
// of R has no column twice, so its threads never add to the same place at once.
KERNEL add_product(PATTERN, const real *values, const whole *right_indptr, const int *right_indices,
                   const real *right_values, whole width, real *out) {
    real *row = out + blockIdx.x * width;
    for (whole entry = indptr[blockIdx.x]; entry < indptr[blockIdx.x + 1]; ++entry) {
        whole stop = right_indptr[indices[entry] + 1];
        for (whole at = right_indptr[indices[entry]] + threadIdx.x; at < stop; at += blockDim.x)
            row[right_indices[at]] += values[entry] * right_values[at];
        __syncthreads();
    }
}
