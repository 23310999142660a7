// Scores rows of tiles exactly, or bounds their scores from products in float16.
//
// The tiles of all the segments are numbered in turn, and a row's scan slot is LANES times its
// tile's number, plus its lane. No thread here reads what another writes. `cuda_scan.py` fills in
// the structures.
//
// Let d be a row's centroid plus its residual. The row's first coordinate is `length * cosine`, and
// its rest is `length * sine * d / |d|`. Its score is its product with the query, less
// `share_of_squares * length^2`.

// A segment on the GPU, and where the scan numbers its slots from.
struct Segment {
    long long first_scan_slot, n_rows;
    const Byte* tiles;
    const unsigned* serials;
};

// All the rows of a scan, and which of them each query must skip.
struct Rows {
    const Segment* segments;
    long long n_segments, n_tiles;
    const unsigned long long* excluded;  // for each filter, a set bit for each row to skip
    const long long* filter_of_query;  // which of those filters is each query's
};

// The queries of a scan. `CudaQueries` describes the arrays.
struct Queries {
    long long count;
    const QueryTerms* terms;
    const float* rests;
    const bool* probed;  // for each query and list, or null if all are probed
};

// A row of a segment, with its serial.
struct Stored {
    bool exists;  // the last tile of a segment may have empty lanes, which hold zeros
    unsigned serial;
    Row row;
};

// Finds the row in this scan slot.
__device__ inline Stored stored_row(const Layer& layer, const Rows& rows, long long scan_slot) {
    long long index = 0;
    while (index + 1 < rows.n_segments && rows.segments[index + 1].first_scan_slot <= scan_slot)
        index++;
    const Segment segment = rows.segments[index];
    const long long slot = scan_slot - segment.first_scan_slot;
    const bool exists = slot < segment.n_rows;
    return Stored{exists, exists ? segment.serials[slot] : 0, row_in(layer, segment.tiles, slot)};
}

// Gives a bit for each row of a tile, which is set if the query's filter excludes the row.
__device__ inline unsigned long long excluded_lanes(
    const Rows& rows, long long query, long long tile
) {
    return rows.excluded[rows.filter_of_query[query] * rows.n_tiles + tile];
}

// Says whether a query scans this list.
__device__ inline bool probes(
    const Layer& layer, const Queries& queries, long long query, int list
) {
    return !queries.probed || queries.probed[query * layer.n_lists + list];
}

// Says whether a query may choose the row in this scan slot, which is in this list.
__device__ inline bool may_choose(
    const Layer& layer, const Rows& rows, const Queries& queries, long long query,
    long long scan_slot, int list
) {
    const bool is_excluded =
        excluded_lanes(rows, query, scan_slot / LANES) >> scan_slot % LANES & 1;
    return !is_excluded && probes(layer, queries, query, list);
}

// Exact scores

// A visitor for `decode`, which adds up the product of the decoded values with a query's rest.
struct Product {
    const Eight* rest;
    float total;

    __device__ void operator()(int start, const Eight& values) {
        const Eight others = rest[start / 8];
        float part = 0;
        #pragma unroll
        for (int j = 0; j < 8; j++) part += values.at[j] * others.at[j];
        total += part;
    }
};

// Scores `count` rows for each query, a thread for each, and writes their entries. The rows are
// those of `short_lists`, or if that is null, those from `first_scan_slot` on. A row that the query
// may not choose gets a vacancy.
extern "C" __global__ void arraypca_score_rows(
    Layer layer, Rows rows, Queries queries, const Entry* short_lists, long long first_scan_slot,
    long long count, Entry* scored
) {
    const long long at = thread_number(), query = at / count;
    if (query >= queries.count) return;
    scored[at] = Entry{0, 0};
    if (short_lists && !short_lists[at].key) return;
    const long long scan_slot = short_lists ? short_lists[at].number : first_scan_slot + at % count;
    const Stored stored = stored_row(layer, rows, scan_slot);
    const Header header = header_of(layer, stored.row);
    if (!stored.exists || !may_choose(layer, rows, queries, query, scan_slot, header.list)) return;

    Product product{(const Eight*)(queries.rests + query * layer.padded_width), 0};
    const float squares = decode(layer, stored.row, header, product);
    const float along = header.cosine * queries.terms[query].first_coordinate
        + header.sine * product.total / sqrtf(squares);
    const float score = header.length * (along - (float)layer.share_of_squares * header.length);
    scored[at] = Entry{key_of(score, stored.serial), scan_slot};
}

// Bounds

// Writes each centroid's products with the queries' rests, a thread for each. They are summed as
// the exact scores are, and so have the same worst error.
extern "C" __global__ void arraypca_multiply_centroids(
    Layer layer, Queries queries, float* products
) {
    const long long at = thread_number(), list = at / queries.count, query = at % queries.count;
    if (list >= layer.n_lists) return;
    const Eight* centroid = centroid_of(layer, list);
    Product product{(const Eight*)(queries.rests + query * layer.padded_width), 0};
    for (int start = 0; start < layer.padded_width; start += 8) product(start, centroid[start / 8]);
    products[at] = product.total;
}

// The terms that turn a residual's float16 product with a query's direction into a bound on its
// row's score. `Bounds::key` has the formula.
struct alignas(16) RowTerms {
    float length_term;  // -share_of_squares * length^2, raised to allow for its rounding
    float first_coordinate;  // of the row
    float rest_factor;  // turns the centroid plus the residual into the row's rest
    float margin;  // for the products' errors, if the query's rest has unit length
    float rounding;  // the margin for float32's rounding, if the query has unit length
    unsigned serial;
    int list;
    int exists;
};

// A visitor for `decode`, which writes a row less its centroid to a column of float16. Rounding the
// whole row would hide how a list's rows differ.
struct ResidualColumn {
    const Eight* centroid;
    float16* top;  // the column's first cell
    long long step;  // from one of its cells to the next
    float squares;  // the residual's squared length so far

    __device__ void operator()(int start, const Eight& values) {
        const Eight centre = centroid[start / 8];
        #pragma unroll
        for (int j = 0; j < 8; j++) {
            const float residual = values.at[j] - centre.at[j];
            top[(start + j) * step] = float16(residual);
            squares += residual * residual;
        }
    }
};

// The worst errors of a product with a vector of unit length. `cuda_scan.py` derives them.
struct Errors {
    double in_half;  // of a float16 product, for each unit of the residual's length
    double in_single;  // of a float32 product, for each unit of a row's or a centroid's length
    double absolute;  // from float16's subnormal values
};

// Decodes the residuals of `count` rows from `first_scan_slot` on into the columns of `decoded`, a
// thread for each, and writes the rows' `terms`.
extern "C" __global__ void arraypca_decode_rows(
    Layer layer, Rows rows, long long first_scan_slot, long long count, Errors errors,
    float16* decoded, RowTerms* terms
) {
    const long long at = thread_number();
    if (at >= count) return;
    const Stored stored = stored_row(layer, rows, first_scan_slot + at);
    const Header header = header_of(layer, stored.row);
    ResidualColumn column{centroid_of(layer, header.list), decoded + at, count, 0};
    const float size = sqrtf(decode(layer, stored.row, header, column));
    const float residual_size = sqrtf(column.squares);
    const float centroid_size = size + residual_size;  // at most, by the triangle inequality
    const float error = (float)errors.in_half * residual_size
        + (float)errors.in_single * (size + centroid_size) + (float)errors.absolute;
    RowTerms own;
    own.length_term =
        -(float)layer.share_of_squares * header.length * header.length * (1 - ROUNDING_OF_A_BOUND);
    own.first_coordinate = header.length * header.cosine;
    own.rest_factor = header.length * header.sine / size;
    own.margin = fabsf(own.rest_factor) * error;
    own.rounding = header.length * ROUNDING_OF_A_BOUND;
    own.serial = stored.serial;
    own.list = header.list;
    own.exists = stored.exists;
    terms[at] = own;
}

// The products of some tiles' residuals with the queries' directions.
struct Products {
    long long first_tile, n_tiles;
    const RowTerms* terms;
    const float* values;  // by row, and then by query
    long long row_step;
    const float* of_centroids;  // with the queries' rests, by list and then by query
};

// Bounds one query's scores with the rows of one tile, which counts from the first decoded one.
struct Bounds {
    const Layer& layer;
    const Queries& queries;
    const Products& products;
    long long query, tile;
    QueryTerms asked;
    unsigned long long excluded;

    __device__ Bounds(
        const Layer& layer, const Rows& rows, const Queries& queries, const Products& products,
        long long query, long long tile
    ) : layer(layer), queries(queries), products(products), query(query), tile(tile),
        asked(queries.terms[query]),
        excluded(excluded_lanes(rows, query, products.first_tile + tile)) {}

    // Gives a key that is no lower than the row's exact one, or 0 if the query may not choose it.
    __device__ unsigned long long key(int lane) const {
        const long long at = tile * LANES + lane;
        const RowTerms row = products.terms[at];
        const float product = products.values[at * products.row_step + query];
        const float of_centroid = products.of_centroids[row.list * queries.count + query];
        // The bound is the estimated score, plus two margins:
        //
        //     length_term + the product of the first coordinates
        //     + rest_factor * (of_centroid + product * rest_length)    the product of the rests
        //     + margin * rest_length + rounding * kept_length          the margins
        const float bound = row.length_term + row.first_coordinate * asked.first_coordinate
            + row.rounding * asked.kept_length + row.rest_factor * of_centroid
            + (row.rest_factor * product + row.margin) * asked.rest_length;
        const bool eligible =
            row.exists && !(excluded >> lane & 1) && probes(layer, queries, query, row.list);
        return eligible ? key_of(bound, row.serial) : 0;
    }
};

// Writes each query's highest bound in each tile. Neighbouring threads take neighbouring queries.
extern "C" __global__ void arraypca_bound_tiles(
    Layer layer, Rows rows, Queries queries, Products products, Entry* best_of_tiles
) {
    const long long tile = thread_number() / queries.count, query = thread_number() % queries.count;
    if (tile >= products.n_tiles) return;
    const Bounds bounds(layer, rows, queries, products, query, tile);
    unsigned long long highest = 0;
    #pragma unroll 8
    for (int lane = 0; lane < LANES; lane++) highest = max(highest, bounds.key(lane));
    best_of_tiles[query * products.n_tiles + tile] = Entry{highest, tile};
}

// Writes an entry with the bound of each row in each query's `count` chosen tiles, a thread for
// each. The numbers in `chosen` count from the first decoded tile.
extern "C" __global__ void arraypca_bound_rows(
    Layer layer, Rows rows, Queries queries, Products products, const Entry* chosen,
    long long count, Entry* bounded
) {
    const long long at = thread_number(), query = at / LANES / count;
    if (query >= queries.count) return;
    const Entry tile = chosen[at / LANES];  // a vacancy names tile 0, which exists
    const int lane = at % LANES;
    const Bounds bounds(layer, rows, queries, products, query, tile.number);
    const long long scan_slot = (products.first_tile + tile.number) * LANES + lane;
    bounded[at] = Entry{tile.key ? bounds.key(lane) : 0, scan_slot};
}
