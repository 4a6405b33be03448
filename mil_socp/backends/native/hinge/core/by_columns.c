/* The Newton system reduced to (dw, db), as in newton_system.py.
 *
 * The normal matrix is lam I plus the Gram matrix of the rows of T M. Light rows go through single
 * precision, whose error is then small beside lam I. It bends the direction a little, and does no
 * more harm: residuals, values and bounds are always in double precision.
 */
#include "core.h"

/* The light rows' squares add up to at most this many times lam. */
#define SINGLE_BUDGET 1e5
/* Rows that add up to less than this many times lam are left out. */
#define NEGLIGIBLE 1e-5
#define ILL_CONDITIONED 1e8
/* Adding one product into a matrix takes as long as this many of BLAS's operations. */
#define SCATTERED 30

typedef struct {
    int single, twofold;
} Waiting;

static void prepare_columns(Core *c) {
    Index width = c->width, order = width + 1;
    c->batch_height = width < 128 ? 32768 / width : 256;
    if (c->batch_height > c->size) c->batch_height = c->size;
    c->factor = doubles(c, order * order);
    c->batch = doubles(c, c->batch_height * width);
    c->single_factor = reserve(c, width * width, sizeof(float));
    c->single_batch = reserve(c, c->batch_height * width, sizeof(float));
    c->row_squares = doubles(c, c->tails);
    c->last_seen = reserve(c, width, sizeof(Index));
    c->support = reserve(c, width, sizeof(int32_t));
    if (!c->out_of_memory) EACH(j, c->tails) {
        const Index *starts = c->rows.starts;
        const double *row = c->rows.values + (starts ? starts[j] : j * width);
        c->row_squares[j] = dot(row, row, starts ? starts[j + 1] - starts[j] : width);
    }
}

static void add_singles(const Core *c, Waiting *waiting) {
    int width = (int)c->width;
    char lower = 'L', no = 'N';
    float one = 1;
    c->blas.ssyrk(&lower, &no, &width, &waiting->single, &one, c->single_batch, &width, &one,
                  c->single_factor, &width);
    waiting->single = 0;
}

static void add_doubles(const Core *c, Waiting *waiting) {
    int width = (int)c->width, order = width + 1;
    char lower = 'L', no = 'N';
    double one = 1;
    c->blas.dsyrk(&lower, &no, &width, &waiting->twofold, &one, c->batch, &width, &one, c->factor,
                  &order);
    waiting->twofold = 0;
}

/* Queues scale * row + other_scale * other. Single precision holds it in units of sqrt(lam). */
static void queue(const Core *c, Waiting *waiting, int light, double scale, const double *row,
                  double other_scale, const double *other) {
    Index width = c->width;
    if (light) {
        float *__restrict out = c->single_batch + waiting->single++ * width;
        double unit = 1 / sqrt(c->lam);
        scale *= unit, other_scale *= unit;
        EACH(k, width) out[k] = (float)(scale * row[k] + other_scale * other[k]);
        if (waiting->single == c->batch_height) add_singles(c, waiting);
    } else {
        double *__restrict out = c->batch + waiting->twofold++ * width;
        EACH(k, width) out[k] = scale * row[k] + other_scale * other[k];
        if (waiting->twofold == c->batch_height) add_doubles(c, waiting);
    }
}

static const double *dense_row(const Matrix *m, Index r, double *room) {
    if (!m->starts) return m->values + r * m->width;
    clear(room, m->width);
    add_row(room, 1, m, r);
    return room;
}

/* Queues term i's rows of T M, and adds to the normal matrix's last row. */
static void add_dense_term(const Core *c, Index i, Waiting *waiting, double light, double *last) {
    Index width = c->width;
    double *witness = c->wide_work[0], *leaning = c->wide_work[1], root = c->head_roots[i];
    double mass = 0, height = (double)height_of(c, i);
    double lightest = NEGLIGIBLE * c->lam / (double)c->size;
    copy(witness, dense_row(&c->slopes, i, leaning), width);
    clear(leaning, width);
    IN_TAIL(j, i) {
        const double *row = dense_row(&c->rows, j, c->wide_work[2]);
        double share = c->shares[j], lean = c->axes[j] * c->tail_roots[j];
        EACH(k, width) witness[k] += share * row[k], leaning[k] += lean * row[k];
        mass += c->tail_roots[j] * c->tail_roots[j] * c->row_squares[j];
    }
    if (mass > lightest * height) IN_TAIL(j, i) {
        const double *row = dense_row(&c->rows, j, c->wide_work[2]);
        queue(c, waiting, mass < light * height, c->tail_roots[j], row, -c->axes[j], leaning);
    }
    mass = root * root * dot(witness, witness, width);
    queue(c, waiting, lightest < mass && mass < light, root, witness, 0, witness);
    add_scaled(last, root * root * c->signs[i], witness, width);
}

/* Appends to the support those columns of these rows that term i has not met. */
static Index extend_support(const Core *c, Index i, const Matrix *m, Index first, Index end,
                            Index count) {
    for (Index e = m->starts[first]; e < m->starts[end]; e++) {
        if (c->last_seen[m->columns[e]] != i) c->support[count++] = m->columns[e];
        c->last_seen[m->columns[e]] = i;
    }
    return count;
}

/* Adds weight times a sparse vector's outer product to both triangles of the normal matrix. */
static void add_outer(const Core *c, double weight, const int32_t *columns, const double *values,
                      Index count) {
    EACH(j, count) {
        double *column = c->factor + columns[j] * (c->width + 1), scale = weight * values[j];
        EACH(k, count) column[columns[k]] += scale * values[k];
    }
}

/* Adds term i entry by entry, by (I - qq')^2 = I - (2 - q'q) qq'. Returns 0 if that is slower. */
static int add_sparse_term(const Core *c, Index i, double *last) {
    const Matrix *rows = &c->rows;
    if (!c->slopes.starts || !rows->starts) return 0;
    Index count = extend_support(c, i, &c->slopes, i, i + 1, 0);
    count = extend_support(c, i, rows, c->offsets[i], c->offsets[i + 1], count);
    double products = 2 * pow((double)count, 2), root = c->head_roots[i];
    IN_TAIL(j, i) products += pow((double)(rows->starts[j + 1] - rows->starts[j]), 2);
    if (SCATTERED * products > (double)(height_of(c, i) + 1) * pow((double)c->width, 2)) return 0;

    double *witness = c->wide_work[0], *leaning = c->wide_work[1], *packed = c->wide_work[2];
    EACH(k, count) witness[c->support[k]] = leaning[c->support[k]] = 0;
    add_row(witness, 1, &c->slopes, i);
    IN_TAIL(j, i) {
        Index first = rows->starts[j], entries = rows->starts[j + 1] - first;
        double scale = c->tail_roots[j];
        add_row(witness, c->shares[j], rows, j);
        add_row(leaning, c->axes[j] * scale, rows, j);
        add_outer(c, scale * scale, rows->columns + first, rows->values + first, entries);
    }
    EACH(k, count) packed[k] = leaning[c->support[k]];
    if (height_of(c, i)) add_outer(c, tail_dot(c, i, c->axes, c->axes) - 2, c->support, packed, count);
    EACH(k, count) packed[k] = witness[c->support[k]];
    add_outer(c, root * root, c->support, packed, count);
    EACH(k, count) last[c->support[k]] += root * root * c->signs[i] * packed[k];
    return 1;
}

WIDE static int factor_columns(Core *c, double shift) {
    Index width = c->width, order = width + 1;
    double *last = c->wide_work[3], heaviest = 0, total_weight = 0;
    /* A second attempt is all in double precision. */
    double light = shift > 0 ? 0 : SINGLE_BUDGET * c->lam / (double)c->size;
    Waiting waiting = {0, 0};
    clear(c->factor, order * order);
    clear(last, order);
    memset(c->single_factor, 0, (size_t)(width * width) * sizeof(float));
    EACH(k, width) c->last_seen[k] = -1;
    EACH(i, c->terms) {
        if (!add_sparse_term(c, i, last)) add_dense_term(c, i, &waiting, light, last);
        heaviest = larger(heaviest, c->head_roots[i]), total_weight += c->weights[i];
    }
    EACH(j, c->tails) heaviest = larger(heaviest, c->tail_roots[j]);
    last[width] = dot(c->head_roots, c->head_roots, c->terms);
    if (waiting.single) add_singles(c, &waiting);
    if (waiting.twofold) add_doubles(c, &waiting);
    EACH(j, width) {
        double *column = c->factor + j * order;
        for (Index k = j; k < width; k++) column[k] += c->lam * c->single_factor[j * width + k];
        column[j] += c->lam;
    }
    EACH(j, order) c->factor[j * order + width] = last[j];
    c->needs_refining = heaviest * heaviest > ILL_CONDITIONED * total_weight / (double)c->terms;
    return cholesky(c, c->factor, order, shift);
}

/* Adds to (dw, db) and dz what removes their residuals in the two equations for w and b. */
static void improve(const Core *c, double *plane, double *z) {
    double *change = c->wide_work[0], *images = c->long_work[0];
    copy(change, c->residual, c->width + 1);
    add_scaled(change, c->lam, plane, c->width);
    add_pull(c, z, change);
    solve_cholesky(c, c->factor, c->width + 1, change);
    add_scaled(plane, -1, change, c->width + 1);
    find_images(c, change, images);
    weigh(c, images);
    weigh_transposed(c, images);
    add_scaled(z, -1, images, c->size);
}

static int solve_columns(const Core *c, const double *target, double *plane, double *z) {
    clear(plane, c->width + 1);
    copy(z, target, c->size);
    weigh(c, z);
    weigh_transposed(c, z);
    EACH(pass, 1 + c->needs_refining) improve(c, plane, z);
    return DONE;
}

const System by_columns = {prepare_columns, factor_columns, solve_columns};
