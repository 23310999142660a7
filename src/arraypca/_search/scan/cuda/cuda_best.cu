// Makes entries from a matrix of scores, of `height` rows by queries. `cuda_best.py` launches it.
//
// A tile here is LANES consecutive rows. Each thread writes one entry, which no other touches.

// Writes each query's highest score in each tile. Neighbouring threads take neighbouring queries.
extern "C" __global__ void arraypca_enter_tiles(
    Matrix scores, long long height, long long n_tiles, Entry* best_of_tiles
) {
    const long long tile = thread_number() / scores.n_columns;
    const long long query = thread_number() % scores.n_columns;
    if (tile >= n_tiles) return;
    const long long stop = min((tile + 1) * LANES, height);
    unsigned long long highest = 0;
    #pragma unroll 8
    for (long long row = tile * LANES; row < stop; row++)
        highest = max(highest, key_of_double(scores(row, query)));
    best_of_tiles[query * n_tiles + tile] = Entry{highest, tile};
}

// Writes the score of each row in each query's `count` chosen tiles. Rows count from `first_row`.
extern "C" __global__ void arraypca_enter_rows(
    Matrix scores, long long height, long long first_row, const Entry* chosen, long long count,
    Entry* entries
) {
    const long long at = thread_number(), query = at / LANES / count;
    if (query >= scores.n_columns) return;
    const Entry tile = chosen[at / LANES];
    const long long row = tile.number * LANES + at % LANES;
    const bool exists = tile.key && row < height;
    entries[at] = Entry{exists ? key_of_double(scores(row, query)) : 0, first_row + row};
}
