// A Gibbs pass over a batch of regression slopes, which `slopes.py` describes.

// A block for each column, and a thread for each feature. `sums` has the products of the features
// with the residuals as they were before the batch, in pieces; `gram` makes up for the draws since.
KERNEL draw_batch(const whole *first_pieces, const real *sums, const real *gram, whole count,
                  const real *penalties, const real *noise, real *slopes, real *changes,
                  whole width, double overrelaxation) {
    __shared__ real drawn[BATCH];
    int own = threadIdx.x, lane = own % 32, column = blockIdx.x;
    whole at = own * width + column;
    real change = 0, inverse = 0;  // the first is this draw's, if no further one came before it
    if (own < count) {
        real sum = 0, precision = penalties[column] + gram[own * count + own];
        for (whole piece = first_pieces[own]; piece < first_pieces[own + 1]; ++piece)
            sum += sums[piece * width + column];
        inverse = (real)(1 + overrelaxation) / precision;
        real deviation = noise[at] * sqrt((real)(1 - overrelaxation * overrelaxation) / precision);
        change = (sum - penalties[column] * slopes[at]) * inverse + deviation;
    }
    for (int first = 0; first < count; first += 32) {
        real pulls[32];  // fetched ahead, so that the chain of draws waits for no memory
#pragma unroll
        for (int k = 0; k < 32; ++k)
            pulls[k] = first + k < own && own < count ? gram[(first + k) * count + own] * inverse : 0;
        if (own - lane == first) {
#pragma unroll
            for (int k = 0; k < 32; ++k) change -= pulls[k] * __shfl_sync(ALL_LANES, change, k);
            drawn[own] = change;
        }
        __syncthreads();
        if (own - lane > first) {
#pragma unroll
            for (int k = 0; k < 32; ++k) change -= pulls[k] * drawn[first + k];
        }
    }
    if (own < count) slopes[at] += changes[at] = change;
}

// residuals[rows] -= S.T @ changes, where the pattern has a row for each of `rows`.
KERNEL apply_changes(whole count, PATTERN, const real *values, const int *rows, const real *changes,
                     whole width, real *residuals) {
    whole row = thread_number() / width, column = thread_number() % width;
    if (thread_number() >= count) return;
    real sum = 0;
#pragma unroll 4
    for (whole entry = indptr[row]; entry < indptr[row + 1]; ++entry)
        sum += values[entry] * changes[indices[entry] * width + column];
    residuals[rows[row] * width + column] -= sum;
}
