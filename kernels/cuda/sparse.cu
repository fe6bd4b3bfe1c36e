// Products with a CSR matrix.

// A block sums one tile of one row: x runs across the tile's quads, and y shares out the entries,
// so that a long row does not hold the others up. The sum reaches the threads with y = 0.
__device__ inline Quad gather(PATTERN, const real *values, const Quad *dense, whole quads,
                              whole quad) {
    __shared__ Quad parts[MOST_THREADS];
    Quad sum = {};
    if (quad < quads) {
        whole stop = indptr[blockIdx.x + 1];
#pragma unroll 4
        for (whole entry = indptr[blockIdx.x] + threadIdx.y; entry < stop; entry += blockDim.y) {
            Quad term = dense[indices[entry] * quads + quad];
            for (int k = 0; k < 4; ++k) sum.at[k] += values[entry] * term.at[k];
        }
    }
    parts[threadIdx.y * blockDim.x + threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y == 0)
        for (int y = 1; y < blockDim.y; ++y)
            for (int k = 0; k < 4; ++k) sum.at[k] += parts[y * blockDim.x + threadIdx.x].at[k];
    return sum;
}

KERNEL spmm(PATTERN, const real *values, const real *dense, whole width, real *out) {
    whole quads = width / 4, quad = blockIdx.y * blockDim.x + threadIdx.x;
    Quad sum = gather(indptr, indices, values, (const Quad *)dense, quads, quad);
    if (threadIdx.y == 0 && quad < quads) ((Quad *)out)[blockIdx.x * quads + quad] = sum;
}

KERNEL spmm_update(PATTERN, const real *values, const real *dense, whole width, const int *rows,
                   const real *shares, PARAMETER, OPTIMIZER) {
    __shared__ Quad tile[32];
    whole quads = width / 4, first_quad = blockIdx.y * blockDim.x;
    Quad sum = gather(indptr, indices, values, (const Quad *)dense, quads, first_quad + threadIdx.x);
    if (threadIdx.y == 0) tile[threadIdx.x] = sum;
    __syncthreads();
    // Neighbouring threads take neighbouring columns, so that the optimiser's traffic coalesces.
    int threads = blockDim.x * blockDim.y;
    for (int k = threadIdx.y * blockDim.x + threadIdx.x; k < 4 * blockDim.x; k += threads) {
        whole column = 4 * first_quad + k;
        if (column < width)
            update_entry(value, mean, variance, penalty, rate_multiplier, rule, rates, step,
                         rows[blockIdx.x] * width + column, column, tile[k / 4].at[k % 4],
                         shares[blockIdx.x]);
    }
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
