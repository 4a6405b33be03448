/* What the loss and the pooling put into the dual problem, as in terms.py and `Weighting`. */
#include "core.h"

#define MOST_GROWTH 2.0

/* The parts of a vector in the cones, after the caps' half-lines. */
#define HEADS(vector) ((vector) + c->terms)
#define TAILS(vector) ((vector) + 2 * c->terms)
#define CEILINGS(vector) ((vector) + c->terms + c->size)

void spread(const Core *c, const double *z, double *out) {
    EACH(i, c->terms) out[i] = -c->capped * z[i];
    copy(HEADS(out), z, c->size);
    if (!c->pooled) return;
    EACH(i, c->terms) {
        double cap = z[i] / c->top;
        IN_TAIL(j, i) CEILINGS(out)[j] = cap - z[c->terms + j];
    }
}

void add_gathered(const Core *c, const double *slack, double *sum) {
    add_scaled(sum, 1, HEADS(slack), c->size);
    add_scaled(sum, -c->capped, slack, c->terms);
    if (!c->pooled) return;
    double share = 1 / c->top;
    EACH(i, c->terms) IN_TAIL(j, i) sum[i] += share * CEILINGS(slack)[j];
    add_scaled(sum + c->terms, -1, CEILINGS(slack), c->tails);
}

/* The soft-max's part of the gradient of psi, for tail entry j of term i. */
static double entropy_slope(const Core *c, Index i, Index j) {
    return c->tau * log(TAILS(c->dual)[j] * (double)height_of(c, i) / HEADS(c->dual)[i]);
}

void find_excess(const Core *c, double *excess) {
    copy(excess, c->images, c->size);
    EACH(i, c->terms) {
        double a = HEADS(c->dual)[i];
        excess[i] += c->levels[i];
        if (c->loss == LOGISTIC) excess[i] -= log(a / c->dual[i]);
        if (c->loss == SQUARED) excess[i] -= a / c->weights[i];
        if (c->soft) IN_TAIL(j, i) excess[c->terms + j] -= entropy_slope(c, i, j);
    }
}

/* Each of these two fills term i's tail of T, and returns its part of the head's curvature. */
static double weigh_norm(Core *c, Index i) {
    double head = HEADS(c->axis)[i], eta_squared = HEADS(c->eta_squared)[i];
    if (!height_of(c, i)) return eta_squared;
    double stretch = 2 * head * head - 1, root = 1 / sqrt(eta_squared);
    double tilt = -2 * head / stretch, flattening = sqrt(2 / (stretch + sqrt(stretch)));
    IN_TAIL(j, i) {
        c->tail_roots[j] = root;
        c->shares[j] = tilt * TAILS(c->axis)[j];
        c->axes[j] = flattening * TAILS(c->axis)[j];
    }
    return eta_squared / stretch;
}

static double weigh_pool(Core *c, Index i) {
    const double *u = TAILS(c->dual), *floors = TAILS(c->eta_squared);
    const double *ceilings = CEILINGS(c->eta_squared);
    double *weights = c->tail_roots, per_a = 1 / HEADS(c->dual)[i], cap = 1 / c->top;
    double total = 0, lacking = 1, least = HEADS(c->eta_squared)[i];
    IN_TAIL(j, i) {
        total += weights[j] = 1 / (floors[j] + ceilings[j] + c->tau / u[j]);
        lacking -= c->shares[j] = weights[j] * (ceilings[j] * cap + c->tau * per_a);
    }
    IN_TAIL(j, i) {
        double portion = weights[j] / total, share = c->shares[j] += portion * lacking;
        double drift = share - u[j] * per_a;
        least += floors[j] * share * share + ceilings[j] * (share - cap) * (share - cap);
        least += c->tau / u[j] * drift * drift;
        c->axes[j] = sqrt(portion);
        c->tail_roots[j] = sqrt(weights[j]);
    }
    return least;
}

void find_weighting(Core *c) {
    EACH(i, c->terms) {
        double curvature = c->capped * c->eta_squared[i];
        if (c->loss == LOGISTIC) curvature += 1 / HEADS(c->dual)[i] + 1 / c->dual[i];
        if (c->loss == SQUARED) curvature += 1 / c->weights[i];
        c->head_roots[i] = 1 / sqrt(curvature + (c->pooled ? weigh_pool(c, i) : weigh_norm(c, i)));
    }
}

/* These two multiply by T, and by its transpose, in place. */
WIDE void weigh(const Core *c, double *vector) {
    double *tail = vector + c->terms;
    EACH(i, c->terms) {
        double head = vector[i], along = 0;
        IN_TAIL(j, i) {
            head += c->shares[j] * tail[j];
            along += c->axes[j] * (tail[j] *= c->tail_roots[j]);
        }
        IN_TAIL(j, i) tail[j] -= along * c->axes[j];
        vector[i] = c->head_roots[i] * head;
    }
}

WIDE void weigh_transposed(const Core *c, double *vector) {
    double *tail = vector + c->terms;
    EACH(i, c->terms) {
        double head = vector[i] *= c->head_roots[i], along = tail_dot(c, i, c->axes, tail);
        IN_TAIL(j, i)
            tail[j] = c->tail_roots[j] * (tail[j] - along * c->axes[j]) + head * c->shares[j];
    }
}

void settle(Core *c) {
    double *u = TAILS(c->dual), *floors = TAILS(c->slack), *errors = c->excess, *growth = errors;
    if (!c->soft) return;
    EACH(i, c->terms) {
        double mean = 0, mass = 0, grown = 0;
        IN_TAIL(j, i) {
            errors[j] = c->images[c->terms + j] - entropy_slope(c, i, j);
            errors[j] += floors[j] - CEILINGS(c->slack)[j];
            double weight = u[j] / (c->tau + floors[j]);
            mean += weight * errors[j], mass += weight;
        }
        IN_TAIL(j, i) {
            double change = (errors[j] - mean / mass) / (c->tau + floors[j]);
            grown += u[j] * (growth[j] = exp(fmin(larger(change, -MOST_GROWTH), MOST_GROWTH)));
        }
        IN_TAIL(j, i) {
            growth[j] *= HEADS(c->dual)[i] / grown;
            CEILINGS(c->dual)[j] += u[j] * (1 - growth[j]);
            u[j] *= growth[j];
            floors[j] /= growth[j];
        }
    }
}

/* Hoare's selection: the value that would stand at `rank` in descending order. */
static double select_rank(double *values, Index count, Index rank) {
    for (Index low = 0, high = count - 1; low < high;) {
        double pivot = values[rank];
        Index left = low, right = high;
        while (left <= right) {
            while (values[left] > pivot) left++;
            while (values[right] < pivot) right--;
            if (left > right) break;
            double held = values[left];
            values[left++] = values[right], values[right--] = held;
        }
        if (right < rank) low = left;
        if (rank < left) high = right;
    }
    return values[rank];
}

static double pool(const Core *c, const double *scores, Index count) {
    if (!c->pooled || !count) return sqrt(dot(scores, scores, count));
    copy(c->excess, scores, count);
    double cut = select_rank(c->excess, count, (Index)ceil(c->top) - 1), sum = 0;
    if (c->soft) {
        EACH(j, count) sum += exp(larger((scores[j] - cut) / c->tau, -60));
        return cut + c->tau * log(sum / (double)count);
    }
    EACH(j, count) sum += larger(scores[j] - cut, 0);
    return cut + sum / c->top;
}

double total_loss(const Core *c) {
    double total = 0;
    EACH(i, c->terms) {
        const double *scores = c->images + c->terms + c->offsets[i];
        double excess = c->levels[i] + c->images[i] + pool(c, scores, height_of(c, i));
        double loss = larger(excess, 0);
        if (c->loss == LOGISTIC) loss += log1p(exp(-fabs(excess)));
        if (c->loss == SQUARED) loss *= loss / 2;
        total += c->weights[i] * loss;
    }
    return total;
}

/* psi at the multipliers. */
double dual_cost(const Core *c) {
    double cost = 0;
    EACH(i, c->terms) {
        double a = HEADS(c->dual)[i], spare = c->dual[i], weight = c->weights[i];
        if (c->loss == LOGISTIC) cost += a * log(a / weight) + spare * log(spare / weight);
        if (c->loss == SQUARED) cost += a * a / (2 * weight);
        if (c->soft) IN_TAIL(j, i) cost += TAILS(c->dual)[j] * entropy_slope(c, i, j);
    }
    return cost;
}
