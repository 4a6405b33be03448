/* One iteration of the hinge solver, on SciPy's BLAS and LAPACK.
 *
 * interior_point.py, and the files that it imports, hold the same method in NumPy, with
 * its mathematics. The names here are theirs, and each C file says which of them it follows.
 *
 * A vector of `size` entries holds every term's head and then every term's tail. A vector in the
 * cones has `length` entries: a half-line for each term's cap, then such a vector, and under a
 * pooling one more half-line for each tail entry.
 */
#ifndef MIL_SOCP_CORE_H
#define MIL_SOCP_CORE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

/* Names as plain as `step` must not be taken for the C library's. */
#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility push(hidden)
#endif

typedef Py_ssize_t Index;

#define COUNT(array) ((Index)(sizeof(array) / sizeof(*(array))))
#define EACH(index, count) for (Index index = 0; index < (count); index++)
#define IN_TAIL(index, i) for (Index index = c->offsets[i]; index < c->offsets[i + 1]; index++)

/* A second copy for AVX2, chosen when the module loads. It rounds exactly as the first does. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
#define WIDE __attribute__((flatten, target_clones("avx2", "default")))
#else
#define WIDE
#endif

enum Loss { RAMP, LOGISTIC, SQUARED };
enum Form { BY_COLUMNS, BY_ROWS, BY_ITERATION };
enum Outcome { DONE, BROKE_DOWN, OUT_OF_PATIENCE };

typedef struct {
    void (*dgemv)(char *, int *, int *, double *, const double *, int *, const double *, int *,
                  double *, double *, int *);
    void (*dtrsv)(char *, char *, char *, int *, const double *, int *, double *, int *);
    void (*dsyrk)(char *, char *, int *, int *, double *, double *, int *, double *, double *,
                  int *);
    void (*ssyrk)(char *, char *, int *, int *, float *, float *, int *, float *, float *, int *);
    void (*dpotrf)(char *, int *, double *, int *, int *);
} Blas;

/* Rows in C order, or compressed rows where `starts` is not NULL. */
typedef struct {
    Index height, width;
    const double *values;
    const int32_t *columns;
    const Index *starts;
} Matrix;

typedef struct {
    Blas blas;

    /* The problem. `top` is the k of a pooling, and zero for the norm. */
    Matrix slopes, rows;
    const Index *offsets;
    const double *weights, *levels, *signs, *linear, *gram;
    double lam, linear_bias, constant, top, tau, capped;
    Index terms, tails, size, width, length, lines, cones, patience;
    int loss, pooled, soft, form, corrections;

    /* The iterate, and what `measure` finds there. `plane` and `residual` end with b's entry. */
    double *plane, *slack, *dual, *images, *residual, value, bound;

    /* The scaling W, the barrier, and the weighting T. */
    double *axis, *eta_squared, *determinants, *scaled, barrier;
    double *head_roots, *tail_roots, *shares, *axes;

    /* The Newton system. Each form uses some of these. */
    double *factor, *half, *border, *solved_border, *batch, *row_squares, *own_gram;
    float *single_factor, *single_batch;
    Index batch_height, *last_seen;
    int32_t *support;
    int needs_refining;

    /* Room to work, for the step and for the system apart. */
    double *excess, *target, *reduced, *dz, *steps[2], *moved[2], *long_work[3], *wide_work[4];

    void *blocks[48];
    int block_count, out_of_memory;
} Core;

static inline double dot(const double *left, const double *right, Index count) {
    double sums[4] = {0, 0, 0, 0};
    for (; count >= 4; count -= 4, left += 4, right += 4) EACH(j, 4) sums[j] += left[j] * right[j];
    EACH(j, count) sums[0] += left[j] * right[j];
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

static inline void add_scaled(double *__restrict sum, double scale, const double *__restrict part,
                              Index count) {
    EACH(j, count) sum[j] += scale * part[j];
}

static inline void copy(double *to, const double *from, Index count) {
    memcpy(to, from, (size_t)count * sizeof(double));
}

static inline void clear(double *vector, Index count) {
    memset(vector, 0, (size_t)count * sizeof(double));
}

static inline double larger(double left, double right) { return left > right ? left : right; }

static inline void add_row(double *__restrict sum, double scale, const Matrix *m, Index r) {
    if (!m->starts) add_scaled(sum, scale, m->values + r * m->width, m->width);
    else for (Index e = m->starts[r], end = m->starts[r + 1]; e < end; e++)
        sum[m->columns[e]] += scale * m->values[e];
}

/* Four sums, since with one each product would wait for the last. */
static inline double sparse_dot(const Matrix *m, Index r, const double *vector) {
    double sums[4] = {0, 0, 0, 0};
    Index e = m->starts[r], end = m->starts[r + 1];
    for (; e + 4 <= end; e += 4) EACH(k, 4) sums[k] += m->values[e + k] * vector[m->columns[e + k]];
    for (; e < end; e++) sums[0] += m->values[e] * vector[m->columns[e]];
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

static inline Index height_of(const Core *c, Index i) { return c->offsets[i + 1] - c->offsets[i]; }

/* The inner product of term i's parts of two arrays of tail entries. */
static inline double tail_dot(const Core *c, Index i, const double *left, const double *right) {
    return dot(left + c->offsets[i], right + c->offsets[i], height_of(c, i));
}

/* Memory that lasts as long as the core does. A failure sets `out_of_memory`. */
static inline void *reserve(Core *c, Index count, size_t item) {
    void *block = PyMem_Malloc(((size_t)count + 1) * item);
    c->out_of_memory |= !block;
    return c->blocks[c->block_count++] = block;
}

static inline double *doubles(Core *c, Index count) { return reserve(c, count, sizeof(double)); }

/* cones.c */
void find_scaling(Core *c);
void subtract_scaled_twice(const Core *c, const double *vector, double *from);
double longest_step(const Core *c, const double *step);
void aim(const Core *c, const double *step, double barrier, double *target);

/* terms.c */
void spread(const Core *c, const double *z, double *out);
void add_gathered(const Core *c, const double *slack, double *sum);
void find_excess(const Core *c, double *excess);
void find_weighting(Core *c);
void weigh(const Core *c, double *vector);
void weigh_transposed(const Core *c, double *vector);
void settle(Core *c);
double total_loss(const Core *c);
double dual_cost(const Core *c);

/* matrices.c */
void find_images(const Core *c, const double *plane, double *images);
void add_pull(const Core *c, const double *z, double *pull);
int cholesky(const Core *c, double *matrix, Index order, double shift);
void solve_cholesky(const Core *c, const double *factor, Index order, double *vector);

/* A form of the Newton system. `solve` fills (dw, db) and dz, and returns an Outcome. */
typedef struct {
    void (*prepare)(Core *c);
    int (*factor)(Core *c, double shift);
    int (*solve)(const Core *c, const double *target, double *plane, double *z);
} System;

extern const System by_columns, by_rows, by_iteration;

/* step.c */
void prepare(Core *c);
int measure(Core *c, int settling);
int step(Core *c);

#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility pop
#endif

#endif
