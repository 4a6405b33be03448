/* One predictor-corrector step, as in `ReferencePoint`. A step holds ds, dz, dw and db in turn. */
#include "core.h"

#define TO_BOUNDARY 0.99

static const double shifts[] = {0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4};

static const System *system_of(const Core *c) {
    return c->form == BY_COLUMNS ? &by_columns : c->form == BY_ROWS ? &by_rows : &by_iteration;
}

void prepare(Core *c) {
    double **in_cones[] = {&c->axis, &c->eta_squared, &c->determinants, &c->scaled, &c->target,
                           &c->moved[0], &c->moved[1]};
    double **in_rows[] = {&c->images, &c->head_roots, &c->tail_roots, &c->shares, &c->axes,
                          &c->excess, &c->reduced, &c->dz};
    EACH(k, COUNT(in_cones)) *in_cones[k] = doubles(c, c->length);
    EACH(k, COUNT(in_rows)) *in_rows[k] = doubles(c, c->size);
    EACH(k, COUNT(c->steps)) c->steps[k] = doubles(c, 2 * c->length + c->width + 1);
    EACH(k, COUNT(c->long_work)) c->long_work[k] = doubles(c, c->size);
    EACH(k, COUNT(c->wide_work)) c->wide_work[k] = doubles(c, c->width + 1);
    c->residual = doubles(c, c->width + 1);
    system_of(c)->prepare(c);
}

int measure(Core *c, int settling) {
    Index width = c->width;
    const double *w = c->plane, b = w[width];
    double *pull = c->residual;
    find_images(c, c->plane, c->images);
    if (!isfinite(dot(c->images, c->images, c->size))) return BROKE_DOWN;
    if (settling) settle(c);
    copy(pull, c->linear, width);
    pull[width] = c->linear_bias;
    add_pull(c, c->dual + c->terms, pull);
    c->value = c->constant + c->lam / 2 * dot(w, w, width) + total_loss(c);
    c->value += dot(c->linear, w, width) + c->linear_bias * b;
    c->bound = c->constant + dot(c->dual + c->terms, c->levels, c->terms) - dual_cost(c);
    c->bound -= dot(pull, pull, width) / (2 * c->lam) + fabs(pull[width]) * (1 + fabs(b));
    add_scaled(c->residual, c->lam, w, width);
    return isfinite(c->value - c->bound) ? DONE : BROKE_DOWN;
}

/* Solves the Newton equations with s + ds + W^2 C dz = target. */
static int find_direction(Core *c, double *step, double *longest) {
    double *ds = step, *dz = step + c->length;
    copy(c->reduced, c->excess, c->size);
    add_gathered(c, c->target, c->reduced);
    int outcome = system_of(c)->solve(c, c->reduced, step + 2 * c->length, c->dz);
    spread(c, c->dz, dz);
    EACH(j, c->length) ds[j] = c->target[j] - c->slack[j];
    subtract_scaled_twice(c, dz, ds);
    *longest = longest_step(c, step);
    return outcome ? outcome : isnan(*longest) ? BROKE_DOWN : DONE;
}

static double next_barrier(const Core *c, const double *predictor, double length) {
    const double *ds = predictor, *dz = predictor + c->length;
    double products = dot(c->slack, c->dual, c->length), reached = 0;
    EACH(j, c->length) reached += (c->slack[j] + length * ds[j]) * (c->dual[j] + length * dz[j]);
    return pow(reached / products, 3) * products / (double)c->cones;
}

int step(Core *c) {
    double *best = c->steps[0], *trial = c->steps[1], longest, reach;
    int outcome = BROKE_DOWN;
    find_scaling(c);
    find_weighting(c);
    EACH(k, COUNT(shifts)) if (outcome) outcome = system_of(c)->factor(c, shifts[k]);
    if (outcome) return outcome;

    find_excess(c, c->excess);
    clear(c->target, c->length);
    if ((outcome = find_direction(c, best, &longest)) != DONE) return outcome;
    double barrier = next_barrier(c, best, fmin(1, longest));
    EACH(k, c->corrections) {
        aim(c, best, barrier, c->target);
        if ((outcome = find_direction(c, trial, &reach)) != DONE) return outcome;
        if (k && reach <= longest) break;
        double *worse = best;
        best = trial, trial = worse, longest = reach;
        if (TO_BOUNDARY * longest >= 1) break;
    }

    double length = fmin(1, TO_BOUNDARY * longest);
    add_scaled(c->slack, length, best, c->length);
    add_scaled(c->dual, length, best + c->length, c->length);
    add_scaled(c->plane, length, best + 2 * c->length, c->width + 1);
    return measure(c, 1);
}
