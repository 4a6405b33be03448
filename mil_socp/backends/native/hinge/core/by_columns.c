/* The Newton system reduced to (dw, db), as in by_columns.py.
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

WIDE static int factor_columns(Core *c, double shift) {
    Index width = c->width, order = width + 1;
    double *witness = c->wide_work[0], *leaning = c->wide_work[1], *last = c->wide_work[3];
    /* A second attempt is all in double precision. */
    double share = c->lam / (double)c->size, lightest = NEGLIGIBLE * share;
    double light = shift > 0 ? 0 : SINGLE_BUDGET * share, heaviest = 0, total_weight = 0;
    Waiting waiting = {0, 0};
    clear(c->factor, order * order);
    clear(last, order);
    memset(c->single_factor, 0, (size_t)(width * width) * sizeof(float));
    EACH(i, c->terms) {
        double root = c->head_roots[i], mass = 0, height = (double)height_of(c, i);
        clear(witness, width);
        clear(leaning, width);
        add_row(witness, 1, &c->slopes, i);
        IN_TAIL(j, i) {
            add_row(witness, c->shares[j], &c->rows, j);
            add_row(leaning, c->axes[j] * c->tail_roots[j], &c->rows, j);
            mass += c->tail_roots[j] * c->tail_roots[j] * c->row_squares[j];
            heaviest = larger(heaviest, c->tail_roots[j]);
        }
        if (mass > lightest * height) IN_TAIL(j, i) {
            const double *row = dense_row(&c->rows, j, c->wide_work[2]);
            queue(c, &waiting, mass < light * height, c->tail_roots[j], row, -c->axes[j], leaning);
        }
        mass = root * root * dot(witness, witness, width);
        queue(c, &waiting, lightest < mass && mass < light, root, witness, 0, witness);
        add_scaled(last, root * root * c->signs[i], witness, width);
        last[width] += root * root;
        heaviest = larger(heaviest, root), total_weight += c->weights[i];
    }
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
