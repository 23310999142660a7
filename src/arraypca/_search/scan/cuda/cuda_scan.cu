// Scores rows of tiles exactly, or bounds their scores from products in float16.
//
// The tiles of all the segments are numbered in turn, and a row's number is LANES times its tile's,
// plus its lane. No thread here reads what another writes. `cuda_scan.py` fills in the structures.

struct Segment {
    long long first_row, n_rows;
    const Byte* tiles;
    const unsigned* serials;
};

struct Rows {
    const Segment* segments;
    long long n_segments, n_tiles;
    const unsigned long long* excluded;  // for each filter, a bit for each row
    const long long* filters;  // the filter of each query
};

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

// Finds the row that has this number among the tiles of all the segments.
__device__ inline Stored stored_row(const Code& code, const Rows& rows, long long number) {
    long long index = 0;
    while (index + 1 < rows.n_segments && rows.segments[index + 1].first_row <= number) index++;
    const Segment segment = rows.segments[index];
    const long long slot = number - segment.first_row;
    const bool exists = slot < segment.n_rows;
    return Stored{exists, exists ? segment.serials[slot] : 0, row_in(code, segment.tiles, slot)};
}

// Gives a bit for each row of a tile, which is set if the query's filter excludes the row.
__device__ inline unsigned long long excluded_lanes(
    const Rows& rows, long long query, long long tile
) {
    return rows.excluded[rows.filters[query] * rows.n_tiles + tile];
}

// Says whether a query scans this list.
__device__ inline bool probes(const Code& code, const Queries& queries, long long query, int list) {
    return !queries.probed || queries.probed[query * code.n_lists + list];
}

// Says whether a query may choose the row that has this number and is in this list.
__device__ inline bool may_choose(
    const Code& code, const Rows& rows, const Queries& queries, long long query, long long number,
    int list
) {
    const bool is_excluded = excluded_lanes(rows, query, number / LANES) >> number % LANES & 1;
    return !is_excluded && probes(code, queries, query, list);
}

// Exact scores

// A visitor for `decode`, which adds up the product of the decoded values with a query's rest.
struct Product {
    const Eight* rest;
    float total;

    __device__ void operator()(int first, const Eight& values) {
        const Eight others = rest[first / 8];
        float part = 0;
        #pragma unroll
        for (int j = 0; j < 8; j++) part += values.at[j] * others.at[j];
        total += part;
    }
};

// Writes `count` entries for each query, a thread for each. Their rows are those of `listed`, or if
// that is null, those from `first_row` on.
extern "C" __global__ void arraypca_score_rows(
    Code code, Rows rows, Queries queries, const Entry* listed, long long first_row,
    long long count, Entry* scored
) {
    const long long at = thread_number(), query = at / count;
    if (query >= queries.count) return;
    scored[at] = Entry{0, 0};
    if (listed && !listed[at].key) return;
    const long long number = listed ? listed[at].number : first_row + at % count;
    const Stored stored = stored_row(code, rows, number);
    const Header header = header_of(code, stored.row);
    if (!stored.exists || !may_choose(code, rows, queries, query, number, header.list)) return;

    Product product{(const Eight*)(queries.rests + query * code.width), 0};
    const float squares = decode(code, stored.row, header, product);
    const float along = header.cosine * queries.terms[query].first
        + header.sine * product.total / sqrtf(squares);
    const float score = header.length * (along - (float)code.halved * header.length);
    scored[at] = Entry{key_of(score, stored.serial), number};
}

// Bounds

// Writes each centroid's products with the queries' rests, a thread for each. They are summed as
// the exact scores are, and so have the same worst error.
extern "C" __global__ void arraypca_multiply_centroids(
    Code code, Queries queries, float* products
) {
    const long long at = thread_number(), list = at / queries.count, query = at % queries.count;
    if (list >= code.n_lists) return;
    const Eight* centroid = centroid_of(code, list);
    Product product{(const Eight*)(queries.rests + query * code.width), 0};
    for (int first = 0; first < code.width; first += 8) product(first, centroid[first / 8]);
    products[at] = product.total;
}

// The terms that turn a residual's float16 product with a query's direction into a bound on its
// row's score. `Bounds::key` has the formula.
struct alignas(16) RowTerms {
    float base, first, factor;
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
    float16* top;
    long long step;
    float squares;

    __device__ void operator()(int first, const Eight& values) {
        const Eight centre = centroid[first / 8];
        #pragma unroll
        for (int j = 0; j < 8; j++) {
            const float residual = values.at[j] - centre.at[j];
            top[(first + j) * step] = float16(residual);
            squares += residual * residual;
        }
    }
};

// The worst errors of a product with a vector of unit length. `cuda_scan.py` derives them.
struct Errors {
    double in_half;  // over the length of a residual
    double in_single;  // over the length of a row or a centroid
    double absolute;
};

// Decodes the residuals of `count` rows from `first_row` on into the columns of `decoded`, a thread
// for each.
extern "C" __global__ void arraypca_decode_rows(
    Code code, Rows rows, long long first_row, long long count, Errors errors, float16* decoded,
    RowTerms* terms
) {
    const long long at = thread_number();
    if (at >= count) return;
    const Stored stored = stored_row(code, rows, first_row + at);
    const Header header = header_of(code, stored.row);
    ResidualColumn column{centroid_of(code, header.list), decoded + at, count, 0};
    const float size = sqrtf(decode(code, stored.row, header, column));
    const float residual_size = sqrtf(column.squares);
    const float centroid_size = size + residual_size;  // at most
    const float error = (float)errors.in_half * residual_size
        + (float)errors.in_single * (size + centroid_size) + (float)errors.absolute;
    RowTerms own;
    own.base = -(float)code.halved * header.length * header.length * (1 - ROUNDING_OF_A_BOUND);
    own.first = header.length * header.cosine;
    own.factor = header.length * header.sine / size;
    own.margin = fabsf(own.factor) * error;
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
    const Code& code;
    const Queries& queries;
    const Products& products;
    long long query, tile;
    QueryTerms asked;
    unsigned long long excluded;

    __device__ Bounds(
        const Code& code, const Rows& rows, const Queries& queries, const Products& products,
        long long query, long long tile
    ) : code(code), queries(queries), products(products), query(query), tile(tile),
        asked(queries.terms[query]),
        excluded(excluded_lanes(rows, query, products.first_tile + tile)) {}

    // Gives a key that is no lower than the row's exact one, or 0 if the query may not choose it.
    __device__ unsigned long long key(int lane) const {
        const long long at = tile * LANES + lane;
        const RowTerms row = products.terms[at];
        const float product = products.values[at * products.row_step + query];
        const float of_centroid = products.of_centroids[row.list * queries.count + query];
        const float bound = row.base + row.first * asked.first + row.rounding * asked.kept_length
            + row.factor * of_centroid + (row.factor * product + row.margin) * asked.rest_length;
        const bool eligible =
            row.exists && !(excluded >> lane & 1) && probes(code, queries, query, row.list);
        return eligible ? key_of(bound, row.serial) : 0;
    }
};

// Writes each query's highest bound in each tile. Neighbouring threads take neighbouring queries.
extern "C" __global__ void arraypca_bound_tiles(
    Code code, Rows rows, Queries queries, Products products, Entry* peaks
) {
    const long long tile = thread_number() / queries.count, query = thread_number() % queries.count;
    if (tile >= products.n_tiles) return;
    const Bounds bounds(code, rows, queries, products, query, tile);
    unsigned long long peak = 0;
    #pragma unroll 8
    for (int lane = 0; lane < LANES; lane++) peak = max(peak, bounds.key(lane));
    peaks[query * products.n_tiles + tile] = Entry{peak, tile};
}

// Writes the bound of each row in each query's `count` chosen tiles, a thread for each.
extern "C" __global__ void arraypca_bound_rows(
    Code code, Rows rows, Queries queries, Products products, const Entry* chosen, long long count,
    Entry* bounded
) {
    const long long at = thread_number(), query = at / LANES / count;
    if (query >= queries.count) return;
    const Entry tile = chosen[at / LANES];  // a vacancy names tile 0, which exists
    const int lane = at % LANES;
    const Bounds bounds(code, rows, queries, products, query, tile.number);
    const long long number = (products.first_tile + tile.number) * LANES + lane;
    bounded[at] = Entry{tile.key ? bounds.key(lane) : 0, number};
}
