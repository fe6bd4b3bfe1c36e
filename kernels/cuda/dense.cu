// Kernels over the elements or the rows of dense arrays. `count` is the number of elements.

KERNEL add_scaled(whole count, const real *left, double scale, const real *right, real *out) {
    whole at = thread_number();
    if (at < count) out[at] = left[at] + (real)scale * right[at];
}

KERNEL randomize(whole count, real *matrix, whole width, whole units, double bound, whole seed,
                 whole stream) {
    whole at = thread_number();
    if (at < count)
        matrix[at / units * width + at % units] =
            (uniform(seed, stream, at) - 0.5f) * (float)(2 * bound);
}

// Box and Muller's method.
KERNEL gaussian(whole count, real *matrix, whole width, whole units, whole seed, whole stream) {
    whole at = thread_number(), position = at / width * units + at % width;
    if (at >= count) return;
    float radius = sqrtf(fabsf(2 * logf(1 - uniform(seed, stream, 2 * position))));
    float angle = (uniform(seed, stream, 2 * position + 1) - 0.5f) * 3.14159265f;
    matrix[at] = at % width < units ? radius * sinf(angle) : 0;
}

KERNEL activate(whole count, whole kind, real *layer, const real *bias, whole width, whole units) {
    whole at = thread_number(), unit = at % width;
    if (at < count)
        layer[at] = unit < units ? activation(kind, layer[at] + bias[unit]) : unit == units;
}

KERNEL activate_backward(whole count, whole kind, const real *layer, real *gradient, whole width,
                         whole units) {
    whole at = thread_number();
    if (at < count) gradient[at] = at % width < units ? gradient[at] * slope(kind, layer[at]) : 0;
}

// A block adds the L2 term to a row of the gradient, and takes the optimiser's step. If the rows are
// listed, `rows` and `shares` have each one's place in the parameter and its share of that term.
KERNEL update(const real *gradient, whole width, double share, whole are_listed, const int *rows,
              const real *shares, PARAMETER, OPTIMIZER) {
    whole row = are_listed ? rows[blockIdx.x] : blockIdx.x;
    real own_share = are_listed ? shares[blockIdx.x] : (real)share, squares = 0, units = 0;
    real rate = rates[2 * *step], epsilon = rates[2 * *step + 1];
    auto whole_gradient = [&](whole k) {
        return gradient[blockIdx.x * width + k] + penalty[k] * own_share * value[row * width + k];
    };
    if (rule < ROW_ADAM) {
        for (whole k = threadIdx.x; k < width; k += blockDim.x) {
            Entry entry;
            entry.load(rule, value, mean, variance, row * width + k);
            entry.apply(rule, whole_gradient(k), rate_multiplier[k] * rate, epsilon);
            entry.store(rule, value, mean, variance, row * width + k);
        }
        return;
    }
    real second = variance[row], weight = rule == ROW_ADAM ? 1 : mean[row];
    for (whole k = threadIdx.x; k < width; k += blockDim.x) {
        squares += whole_gradient(k) * whole_gradient(k);
        units += rate_multiplier[k] > 0;
    }
    squares = block_sum(squares), units = block_sum(units);
    second = (real)ADAM_BETA2 * second + (real)(1 - ADAM_BETA2) * squares / units;
    weight = (real)ADAM_BETA1 * weight + (real)(1 - ADAM_BETA1);
    __syncthreads();  // all have read the row's moments
    if (threadIdx.x == 0) variance[row] = second;
    if (threadIdx.x == 0 && rule != ROW_ADAM) mean[row] = weight;
    for (whole k = threadIdx.x, at = row * width + k; k < width; k += blockDim.x, at += blockDim.x) {
        real first = whole_gradient(k) * weight;
        if (rule == ROW_ADAM)
            first = mean[at] = (real)ADAM_BETA1 * mean[at] + (real)(1 - ADAM_BETA1) * first;
        value[at] -= rate_multiplier[k] * rate * first / (sqrt(second) + epsilon);
    }
}

KERNEL advance(whole count, whole *step) {
    if (thread_number() < count) ++*step;
}

// A warp for each row.
KERNEL coupling_loss(const int *rows, const real *vectors, const real *strength, const real *nearness,
            real *mapped, real *priors, double *losses, whole width) {
    whole row = rows[blockIdx.x];
    real loss = 0;
    for (whole column = threadIdx.x; column < width; column += 32) {
        whole own = blockIdx.x * width + column, at = row * width + column;
        real gap = mapped[own] - vectors[at];
        loss += strength[column] * gap * gap;
        priors[at] = nearness[at] * mapped[own];
        mapped[own] = 2 * strength[column] * gap;
    }
    loss = lane_sum(loss, 32);
    if (threadIdx.x == 0) losses[row] = loss;
}

// out[:, :width] += weight * link(scores)
KERNEL add_scores(whole count, LINK, const real *scores, whole width, double weight, real *out,
                  whole out_width) {
    whole at = thread_number();
    if (at < count)
        out[at / width * out_width + at % width] +=
            (real)weight * linked(kind, origin, gain, centre, stretch, scores[at]).prediction;
}

// A warp takes one row's step of conjugate gradients. `image` is the gradient at `vectors` for the
// first step, which moves nothing, and then the Hessian times `direction`; both lack the L2 terms.
KERNEL cg_step(const real *diagonal, const real *penalties, real *vectors, real *gradient,
               real *direction, const real *image, whole first, whole width) {
    whole row = blockIdx.x, start = row * width;
    real before = 0, curvature = 0, after = 0;
    auto stiffness = [&](whole k) { return diagonal[k] + penalties[row]; };
    auto scaled = [&](whole k) { return gradient[start + k] / stiffness(k); };
    for (whole k = threadIdx.x, at = start + k; k < width; k += 32, at += 32) {
        if (first) {
            gradient[at] = image[at] + stiffness(k) * vectors[at];
            direction[at] = -scaled(k);
        }
        before += gradient[at] * scaled(k);
        curvature += direction[at] * (image[at] + stiffness(k) * direction[at]);
    }
    before = lane_sum(before, 32), curvature = lane_sum(curvature, 32);
    if (first || !(before > (real)SETTLED && curvature > 0)) return;
    for (whole k = threadIdx.x, at = start + k; k < width; k += 32, at += 32) {
        vectors[at] += before / curvature * direction[at];
        gradient[at] += before / curvature * (image[at] + stiffness(k) * direction[at]);
        after += gradient[at] * scaled(k);
    }
    after = lane_sum(after, 32);
    for (whole k = threadIdx.x, at = start + k; k < width; k += 32, at += 32)
        direction[at] = after / before * direction[at] - scaled(k);
}
