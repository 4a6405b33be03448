/* The Newton system reduced to dz, as in newton_system.py. */
#include "core.h"

#define RESIDUAL_SHARE 0.1

enum { TILE = 16, LARGEST_BLOCK = 32, MOST_STEPS = 2000 };

typedef int (*Bordered)(const Core *c, double *y, double *db);

/* `solve_bordered` overwrites the right-hand side with y. */
static int solve_rows_by(Bordered solve_bordered, const Core *c, const double *target,
                         double *plane, double *z) {
    double db;
    EACH(k, c->width) plane[k] = -c->residual[k] / c->lam;
    plane[c->width] = 0;
    find_images(c, plane, z);
    add_scaled(z, 1, target, c->size);
    weigh(c, z);
    int outcome = solve_bordered(c, z, &db);
    weigh_transposed(c, z);
    copy(plane, c->residual, c->width + 1);
    add_pull(c, z, plane);
    EACH(k, c->width) plane[k] /= -c->lam;
    plane[c->width] = db;
    return outcome;
}

static void prepare_border(Core *c) {
    c->border = doubles(c, c->size);
    c->solved_border = doubles(c, c->size);
}

static void find_border(Core *c) {
    clear(c->border, c->size);
    EACH(i, c->terms) c->border[i] = c->head_roots[i] * c->signs[i];
    copy(c->solved_border, c->border, c->size);
}

/* The direct form. */

static void prepare_rows(Core *c) {
    prepare_border(c);
    c->factor = doubles(c, c->size * c->size);
    c->half = doubles(c, c->size * c->size);
}

/* out = T times a square matrix in C order. With `upper`, only that triangle is sure. */
static void weigh_rows(const Core *c, const double *matrix, int upper, double *out) {
    Index size = c->size;
    double *leaning = c->long_work[0];
    EACH(i, c->terms) {
        Index first = upper ? c->terms + c->offsets[i] : 0, count = size - first;
        Index skipped = upper ? i : 0;
        double root = c->head_roots[i], *head = out + i * size + skipped;
        EACH(k, size - skipped) head[k] = root * matrix[i * size + skipped + k];
        if (height_of(c, i)) clear(leaning, count);
        IN_TAIL(j, i) {
            const double *row = matrix + (c->terms + j) * size;
            add_scaled(head, root * c->shares[j], row + skipped, size - skipped);
            add_scaled(leaning, c->axes[j] * c->tail_roots[j], row + first, count);
        }
        IN_TAIL(j, i) {
            Index at = (c->terms + j) * size + first;
            double scale = c->tail_roots[j], axis = c->axes[j];
            EACH(k, count) out[at + k] = scale * matrix[at + k] - axis * leaning[k];
        }
    }
}

static void transpose(const double *matrix, Index size, double *out) {
    for (Index first = 0; first < size; first += TILE) {
        Index count = size - first < TILE ? size - first : TILE;
        EACH(k, size) EACH(j, count) out[k * size + first + j] = matrix[(first + j) * size + k];
    }
}

WIDE static int factor_rows(Core *c, double shift) {
    weigh_rows(c, c->gram, 0, c->factor);
    transpose(c->factor, c->size, c->half);
    weigh_rows(c, c->half, 1, c->factor);
    EACH(j, c->size) c->factor[j * (c->size + 1)] += 1;
    if (cholesky(c, c->factor, c->size, shift)) return BROKE_DOWN;
    find_border(c);
    solve_cholesky(c, c->factor, c->size, c->solved_border);
    return DONE;
}

static int solve_directly(const Core *c, double *y, double *db) {
    solve_cholesky(c, c->factor, c->size, y);
    *db = -(c->residual[c->width] + dot(c->border, y, c->terms));
    *db /= dot(c->border, c->solved_border, c->terms);
    add_scaled(y, *db, c->solved_border, c->size);
    return DONE;
}

static int solve_rows(const Core *c, const double *target, double *plane, double *z) {
    return solve_rows_by(solve_directly, c, target, plane, z);
}

const System by_rows = {prepare_rows, factor_rows, solve_rows};

/* Conjugate gradients. The preconditioner's blocks each hold some rows of one term, and are
 * stored one after another, each square. */

typedef struct {
    Index term, first, order, stored, entries[LARGEST_BLOCK];
} Block;

/* Moves on to the next block, from one that is all zeros at first. Returns 0 after the last. */
static int next_block(const Core *c, Block *block) {
    block->stored += block->order * block->order;
    block->first += block->order;
    if (block->first > height_of(c, block->term)) block->term++, block->first = 0;
    if (block->term == c->terms) return 0;
    Index left = 1 + height_of(c, block->term) - block->first;
    block->order = left < LARGEST_BLOCK ? left : LARGEST_BLOCK;
    EACH(k, block->order) block->entries[k] = c->terms + c->offsets[block->term] + block->first + k - 1;
    if (!block->first) block->entries[0] = block->term;
    return 1;
}

#define EACH_BLOCK(block) for (Block block = {0}; next_block(c, &block);)

static const Matrix *matrix_of(const Core *c, Index entry, Index *row) {
    *row = entry < c->terms ? entry : entry - c->terms;
    return entry < c->terms ? &c->slopes : &c->rows;
}

static void prepare_iteration(Core *c) {
    Index stored = 0, r, other_r;
    EACH_BLOCK(block) stored += block.order * block.order;
    prepare_border(c);
    c->factor = doubles(c, stored);
    c->own_gram = doubles(c, stored);
    if (c->out_of_memory) return;
    double *dense = c->wide_work[0];
    clear(dense, c->width);
    EACH_BLOCK(block) EACH(j, block.order) {
        const Matrix *m = matrix_of(c, block.entries[j], &r);
        double *gram = c->own_gram + block.stored;
        add_row(dense, 1 / c->lam, m, r);
        EACH(k, j + 1) {
            const Matrix *other = matrix_of(c, block.entries[k], &other_r);
            gram[j * block.order + k] = gram[k * block.order + j] = sparse_dot(other, other_r, dense);
        }
        for (Index e = m->starts[r]; e < m->starts[r + 1]; e++) dense[m->columns[e]] = 0;
    }
}

/* Multiplies a vector, whose entries are `stride` apart, by the block's own part of T. */
static void weigh_block(const Core *c, const Block *block, double *vector, Index stride) {
    Index has_head = !block->first;
    double head = vector[0], along = 0;
    for (Index k = has_head; k < block->order; k++) {
        Index j = block->entries[k] - c->terms;
        head += c->shares[j] * vector[k * stride];
        along += c->axes[j] * (vector[k * stride] *= c->tail_roots[j]);
    }
    for (Index k = has_head; k < block->order; k++)
        vector[k * stride] -= along * c->axes[block->entries[k] - c->terms];
    if (has_head) vector[0] = c->head_roots[block->term] * head;
}

/* The blocks are too small for BLAS to be worth a call. */
static void solve_blocks(const Core *c, double *vector) {
    double x[LARGEST_BLOCK];
    EACH_BLOCK(block) {
        Index order = block.order;
        const double *factor = c->factor + block.stored;
        EACH(k, order) x[k] = vector[block.entries[k]];
        EACH(k, order) {
            const double *column = factor + k * (order + 1);
            add_scaled(x + k + 1, -(x[k] /= column[0]), column + 1, order - k - 1);
        }
        for (Index k = order - 1; k >= 0; k--) {
            const double *column = factor + k * (order + 1);
            x[k] = (x[k] - dot(column + 1, x + k + 1, order - k - 1)) / column[0];
            vector[block.entries[k]] = x[k];
        }
    }
}

static int factor_iteration(Core *c, double shift) {
    EACH_BLOCK(block) {
        Index order = block.order;
        double *matrix = c->factor + block.stored;
        copy(matrix, c->own_gram + block.stored, order * order);
        EACH(k, order) weigh_block(c, &block, matrix + k * order, 1);
        EACH(k, order) weigh_block(c, &block, matrix + k, order);
        EACH(k, order) matrix[k * (order + 1)] += 1;
        if (cholesky(c, matrix, order, shift)) return BROKE_DOWN;
    }
    find_border(c);
    solve_blocks(c, c->solved_border);
    double pivot = dot(c->border, c->solved_border, c->terms);
    EACH(j, c->size) c->solved_border[j] /= pivot;
    return DONE;
}

static void multiply_rows(const Core *c, const double *vector, double *out) {
    double *pull = c->wide_work[0];
    EACH(j, c->size) out[j] = vector[j] / c->lam;
    weigh_transposed(c, out);
    clear(pull, c->width + 1);
    add_pull(c, out, pull);
    pull[c->width] = 0;
    find_images(c, pull, out);
    weigh(c, out);
    add_scaled(out, 1, vector, c->size);
}

static int solve_by_gradients(const Core *c, double *y, double *db) {
    Index size = c->size;
    double *residual = c->long_work[0], *direction = c->long_work[1], *image = c->long_work[2];
    double earlier_energy = 1, allowed = RESIDUAL_SHARE * sqrt(c->barrier);
    copy(residual, y, size);
    EACH(j, size) y[j] = -c->residual[c->width] * c->solved_border[j];
    multiply_rows(c, y, image);
    add_scaled(residual, -1, image, size);
    clear(direction, size);
    *db = 0;
    EACH(count, c->patience ? c->patience : MOST_STEPS) {
        double shift = dot(c->solved_border, residual, size), worst = 0;
        *db -= shift;
        add_scaled(residual, -shift, c->border, c->terms);
        EACH(j, size) worst = larger(worst, fabs(residual[j]));
        if (!(worst > allowed)) return DONE;
        copy(image, residual, size);
        solve_blocks(c, image);
        double energy = dot(image, residual, size), kept = energy / earlier_energy;
        EACH(j, size) direction[j] = image[j] + kept * direction[j];
        multiply_rows(c, direction, image);
        double length = energy / dot(direction, image, size);
        add_scaled(y, length, direction, size);
        add_scaled(residual, -length, image, size);
        earlier_energy = energy;
    }
    return c->patience ? OUT_OF_PATIENCE : DONE;
}

static int solve_iteration(const Core *c, const double *target, double *plane, double *z) {
    return solve_rows_by(solve_by_gradients, c, target, plane, z);
}

const System by_iteration = {prepare_iteration, factor_iteration, solve_iteration};
