/* Products with the problem's rows, and the Cholesky factorisation. */
#include "core.h"

/* Adds to `out` the dense matrix, or with 'N' its transpose, times the vector. */
static void dense_product(const Core *c, const Matrix *m, char how, const double *vector,
                          double *out) {
    int height = (int)m->height, width = (int)m->width, stride = 1;
    double one = 1;
    if (height)
        c->blas.dgemv(&how, &width, &height, &one, m->values, &width, vector, &stride, &one, out,
                      &stride);
}

static void multiply(const Core *c, const Matrix *m, const double *vector, double *out) {
    clear(out, m->height);
    if (!m->starts) dense_product(c, m, 'T', vector, out);
    else EACH(r, m->height) out[r] = sparse_dot(m, r, vector);
}

static void add_combination(const Core *c, const Matrix *m, const double *scales, double *sum) {
    if (!m->starts) dense_product(c, m, 'N', scales, sum);
    else EACH(r, m->height) add_row(sum, scales[r], m, r);
}

/* M w + e b. */
void find_images(const Core *c, const double *plane, double *images) {
    multiply(c, &c->slopes, plane, images);
    multiply(c, &c->rows, plane, images + c->terms);
    add_scaled(images, plane[c->width], c->signs, c->terms);
}

/* Adds the transpose of that, times z. */
void add_pull(const Core *c, const double *z, double *pull) {
    add_combination(c, &c->slopes, z, pull);
    add_combination(c, &c->rows, z + c->terms, pull);
    pull[c->width] += dot(c->signs, z, c->terms);
}

/* Factors a lower triangle in Fortran order, with its diagonal raised. Returns an Outcome. */
int cholesky(const Core *c, double *matrix, Index order, double shift) {
    int count = (int)order, failed;
    char lower = 'L';
    EACH(j, order) matrix[j * (order + 1)] *= 1 + shift;
    c->blas.dpotrf(&lower, &count, matrix, &count, &failed);
    return failed ? BROKE_DOWN : DONE;
}

void solve_cholesky(const Core *c, const double *factor, Index order, double *vector) {
    int count = (int)order, stride = 1;
    char lower = 'L', no = 'N', transposed = 'T';
    c->blas.dtrsv(&lower, &no, &no, &count, factor, &count, vector, &stride);
    c->blas.dtrsv(&lower, &transposed, &no, &count, factor, &count, vector, &stride);
}
