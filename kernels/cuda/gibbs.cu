// The two conditional draws of a Gibbs sampler for matrix factorisation.

#define BAND 16  // rows of a matrix whose sums a lane holds in registers

// A warp takes one row at a time. Its matrix has the right-hand side as a last column, and a lane
// owns every 32nd column, so that lanes read neighbouring addresses.
KERNEL draw_vectors(PATTERN, const real *values, const real *design, const real *offsets,
                    const real *weights, const real *precision, whole rows, whole width,
                    whole units, double overrelaxation, const real *noise, real *centres, real *draws,
                    double *losses, real *systems) {
    int lane = threadIdx.x, size = units + 1;
    real *system = systems + blockIdx.x * (size + 1ll) * size;
    real *roots = system + units * size, *fresh = roots + size;
    for (whole row = blockIdx.x; row < rows; row += gridDim.x) {
        real *centre = centres + row * width, *draw = draws + row * width;
        for (int column = lane; column < size; column += 32) {
            for (int first = 0; first <= column && first < units; first += BAND) {
                real sums[BAND] = {};
                for (whole entry = indptr[row]; entry < indptr[row + 1]; ++entry) {
                    const real *x = design + indices[entry] * width;
                    real own = column < units ? x[column]
                                              : (values[entry] - offsets[indices[entry]]) * x[0];
#pragma unroll
                    for (int i = 0; i < BAND; ++i) sums[i] += x[first + i] * own;
                }
#pragma unroll
                for (int i = 0; i < BAND; ++i) {
                    int at = first + i;
                    if (at >= units) break;
                    real prior = column < units ? precision[at * width + column] : centre[at];
                    system[at * size + column] = prior + weights[row] * sums[i];
                }
            }
        }
        __syncthreads();

        for (int k = 0; k < units; ++k) {
            real *line = system + k * size, least = precision[k * width + k] * (real)LEAST_PIVOT;
            real root = 1 / sqrt(line[k] > least ? line[k] : least);
            if (lane == 0) roots[k] = root;
            for (int column = lane; column < size; column += 32)
                if (column > k) line[column] *= root;
            __syncthreads();
            for (int column = lane; column < size; column += 32)
                for (int i = k + 1; i <= column && i < units; ++i)
                    system[i * size + column] -= line[i] * line[column];
            __syncthreads();
        }

        for (int k = units - 1; k >= 0; --k) {
            const real *line = system + k * size;
            real drawn = 0, centred = 0;
            for (int column = lane; column < units; column += 32)
                if (column > k)
                    drawn += line[column] * fresh[column], centred += line[column] * centre[column];
            drawn = lane_sum(drawn, 32), centred = lane_sum(centred, 32);
            if (lane == k % 32) {  // the lane that reads them later
                fresh[k] = (noise[row * width + k] - drawn) * roots[k];
                centre[k] = (line[units] - centred) * roots[k];
                draw[k] = centre[k] + (centre[k] - draw[k]) * (real)overrelaxation +
                          fresh[k] * (real)sqrt(1 - overrelaxation * overrelaxation);
            }
        }
        for (int column = units + lane; column < width; column += 32)
            centre[column] = draw[column] = 0;
        __syncthreads();

        real loss = 0;
        for (whole entry = indptr[row] + lane; entry < indptr[row + 1]; entry += 32) {
            const real *x = design + indices[entry] * width;
            real error = (offsets[indices[entry]] - values[entry]) * x[0];
            for (int k = 0; k < units; ++k) error += x[k] * draw[k];
            loss += error * error;
        }
        loss = lane_sum(loss, 32);
        if (lane == 0) losses[row] = loss;
    }
}

// A warp for each column, which depends on no other. Its lanes share out a feature's entries.
KERNEL draw_slopes(PATTERN, const real *values, const real *penalties, const real *noise,
                   real *slopes, real *residuals, whole features, whole width) {
    whole column = blockIdx.x;
    for (whole feature = 0; feature < features; ++feature) {
        whole first = indptr[feature] + threadIdx.x, stop = indptr[feature + 1];
        whole at = feature * width + column;
        real sum = 0, norm = 0, old = slopes[at];
        for (whole entry = first; entry < stop; entry += 32) {
            sum += values[entry] * residuals[indices[entry] * width + column];
            norm += values[entry] * values[entry];
        }
        sum = lane_sum(sum, 32), norm = lane_sum(norm, 32);
        real precision = penalties[column] + norm;
        real drawn = (sum + old * norm) / precision + noise[at] / sqrt(precision);
        for (whole entry = first; entry < stop; entry += 32)
            residuals[indices[entry] * width + column] -= (drawn - old) * values[entry];
        __syncthreads();
        if (threadIdx.x == 0) slopes[at] = drawn;
    }
}
