// Dense sums and products that a graph can record, which CuPy's calls of cuBLAS cannot be.
//
// Each cuts its long sums into gridDim.y parts, so that a small result still fills the card. A part
// goes to its own copy of the result, and `add_parts` adds the copies in a fixed order.

#define SLAB 16  // terms of each sum that are in shared memory at once

// This block's part of a sum of `count` terms.
struct Part {
    whole first, stop;

    __device__ explicit Part(whole count)
        : first(count * blockIdx.y / gridDim.y), stop(count * (blockIdx.y + 1) / gridDim.y) {}
};

// A team of lanes for each element.
KERNEL add_parts(const real *parts, whole count, whole size, real *out) {
    whole at = thread_number() / TEAM;
    real sum = 0;
    if (at < size)
        for (whole part = threadIdx.x % TEAM; part < count; part += TEAM) sum += parts[part * size + at];
    sum = lane_sum(sum, TEAM);
    if (at < size && threadIdx.x % TEAM == 0) out[at] = sum;
}

// A block of LANES by LANES threads for each LANES columns.
KERNEL column_sums(const real *matrix, whole rows, whole width, real *out) {
    __shared__ real sums[LANES][LANES];
    whole column = thread_number();
    Part part(rows);
    real sum = 0;
    for (whole row = part.first + threadIdx.y; row < part.stop; row += LANES)
        sum += matrix[row * width + column];
    sums[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y != 0) return;
    for (int y = 1; y < LANES; ++y) sum += sums[y][threadIdx.x];
    out[blockIdx.y * width + column] = sum;
}

// A strided operand of a product: `size` rows of the left one, or columns of the right one.
struct Operand {
    const real *numbers;
    whole step, term_step, size;

    // slab[k] gets term `first + k` of the TILE rows from `start` on. Neighbouring threads read
    // neighbouring addresses, whichever way the operand lies.
    __device__ void fetch(Quad (*slab)[TILE / 4 + 1], whole start, whole first, whole stop) const {
        for (int cell = threadIdx.x; cell < SLAB * TILE; cell += blockDim.x) {
            int k = term_step == 1 ? cell % SLAB : cell / TILE;
            int own = term_step == 1 ? cell / SLAB : cell % TILE;
            bool is_inside = start + own < size && first + k < stop;
            slab[k][own / 4].at[own % 4] =
                is_inside ? numbers[(start + own) * step + (first + k) * term_step] : 0;
        }
    }
};

// A block for each TILE by TILE of the result, of which each thread holds 4 by 4 in registers.
KERNEL matmul(const real *left, whole left_down, whole left_across, const real *right,
              whole right_down, whole right_across, whole rows, whole depth, whole width,
              real *out) {
    __shared__ Quad a[SLAB][TILE / 4 + 1], b[SLAB][TILE / 4 + 1];
    int x = threadIdx.x % (TILE / 4), y = threadIdx.x / (TILE / 4);
    whole across = (width + TILE - 1) / TILE;
    whole top = blockIdx.x / across * TILE, start = blockIdx.x % across * TILE;
    Part part(depth);
    Quad sums[4] = {};
    for (whole first = part.first; first < part.stop; first += SLAB) {
        Operand{left, left_down, left_across, rows}.fetch(a, top, first, part.stop);
        Operand{right, right_across, right_down, width}.fetch(b, start, first, part.stop);
        __syncthreads();
#pragma unroll
        for (int k = 0; k < SLAB; ++k) {
            Quad down = a[k][y], along = b[k][x];
            for (int i = 0; i < 4; ++i)
                for (int j = 0; j < 4; ++j) sums[i].at[j] += down.at[i] * along.at[j];
        }
        __syncthreads();
    }
    for (int i = 0; i < 4; ++i) {
        whole row = top + 4 * y + i, column = start + 4 * x;
        if (row < rows && column < width)
            *(Quad *)(out + (blockIdx.y * rows + row) * width + column) = sums[i];
    }
}
