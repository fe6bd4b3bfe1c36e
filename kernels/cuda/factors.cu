// Stochastic gradient steps of a matrix factorisation, one side at a time.
//
// A grid of blocks that share no row would have to be so fine, to fill a GPU, that its popular
// items would each hold up a round. So a turn takes one round of a coarse grid, and steps each side
// against the other as it was before the turn. Every vector is then independent, and a warp steps
// it through its ratings without leaving registers. Each lane holds HELD of its columns.
//
// Stepping against the other side's new vectors would feed a rating's noise back to itself, and
// costs about 0.003 of RMSE.

#define AHEAD 8  // ratings whose vectors are fetched before the first of them is needed

KERNEL step_side(PATTERN, const real *ratings, whole rows, const real *others, whole width,
                 PARAMETER, const real *shares, double each, const real *prior, whole prior_rows,
                 LINK, OPTIMIZER, whole seed, whole turn, whole turns, double *losses,
                 whole keeps_loss) {
    whole row = thread_number() / 32;
    int lane = threadIdx.x % 32;
    if (row >= rows) return;
    whole round = turn ^ (whole)(uniform(seed, *step, 0) * turns);
    whole first = indptr[round * rows + row], stop = indptr[round * rows + row + 1];
    if (keeps_loss && turn == 0 && lane == 0) losses[row] = 0;
    if (first == stop) return;

    Entry own[HELD];
    real stiffness[HELD], rate[HELD], rest[HELD], epsilon = rates[2 * *step + 1], loss = 0;
#pragma unroll
    for (int k = 0; k < HELD; ++k) {
        whole column = 32 * k + lane;
        own[k] = {};
        stiffness[k] = rate[k] = rest[k] = 0;
        if (column >= width) continue;
        own[k].load(rule, value, mean, variance, row * width + column);
        stiffness[k] = penalty[column] * shares[row] + (real)each;
        rate[k] = rate_multiplier[column] * rates[2 * *step];
        if (prior_rows) rest[k] = prior[(prior_rows > 1 ? row : 0) * width + column];
    }

    for (; first < stop; first += AHEAD) {
        real other[AHEAD][HELD], target[AHEAD];
#pragma unroll
        for (int j = 0; j < AHEAD; ++j) {
            whole entry = first + j < stop ? first + j : stop - 1;
            const real *vector = others + indices[entry] * width;
            target[j] = ratings[entry];
#pragma unroll
            for (int k = 0; k < HELD; ++k)
                other[j][k] = 32 * k + lane < width ? vector[32 * k + lane] : 0;
        }
#pragma unroll
        for (int j = 0; j < AHEAD; ++j) {
            if (first + j >= stop) break;
            real score = 0;
#pragma unroll
            for (int k = 0; k < HELD; ++k) score += own[k].value * other[j][k];
            Linked y = linked(kind, origin, gain, centre, stretch, lane_sum(score, 32));
            real error = y.prediction - target[j];
            loss += error * error;
#pragma unroll
            for (int k = 0; k < HELD; ++k) {
                real pull = stiffness[k] * (own[k].value - rest[k]);
                own[k].apply(rule, 2 * error * y.slope * other[j][k] + pull, rate[k], epsilon);
            }
        }
    }

#pragma unroll
    for (int k = 0; k < HELD; ++k)
        if (32 * k + lane < width)
            own[k].store(rule, value, mean, variance, row * width + 32 * k + lane);
    if (keeps_loss && lane == 0) losses[row] += loss;
}
