// A block picks one user's best items from a row of scores, which it overwrites.

KERNEL select_top(LINK, real *all_scores, whole width, const real *offsets, double floor,
                  PATTERN, whole n, int *items, real *scores) {
    __shared__ real best_scores[PICKERS];
    __shared__ int best_items[PICKERS];
    real *row = all_scores + blockIdx.x * width, least = offsets[width - 1];  // padding: -infinity
    int own = threadIdx.x;
    for (whole item = own; item < width; item += PICKERS) {
        real score = linked(kind, origin, gain, centre, stretch, row[item]).prediction;
        row[item] = score >= floor || offsets[item] < 0 ? score + offsets[item] : score;
    }
    __syncthreads();
    for (whole entry = indptr[blockIdx.x] + own; entry < indptr[blockIdx.x + 1]; entry += PICKERS)
        row[indices[entry]] = least;
    __syncthreads();

    // Each thread remembers the best of its own items, and looks again only when that one is taken.
    real score = least;
    int item = -1;
    bool stale = true;
    for (whole place = 0; place < n; ++place) {
        if (stale) {
            score = least, item = -1;
            for (int other = own; other < width; other += PICKERS)
                if (row[other] > score) score = row[other], item = other;
        }
        best_scores[own] = score, best_items[own] = item;
        __syncthreads();
        for (int half = PICKERS / 2; half > 0; half /= 2) {
            if (own < half) {
                real rival = best_scores[own + half];
                if (rival > best_scores[own] ||
                    (rival == best_scores[own] && best_items[own + half] < best_items[own]))
                    best_scores[own] = rival, best_items[own] = best_items[own + half];
            }
            __syncthreads();
        }
        stale = item >= 0 && item == best_items[0];
        if (stale) row[item] = least;
        if (own == 0)
            items[blockIdx.x * n + place] = best_items[0], scores[blockIdx.x * n + place] = best_scores[0];
        __syncthreads();
    }
}
