/* Arithmetic in the cones, as in cones.py.
 *
 * The first `lines` entries are half-lines. Under the norm, term i then has a second-order cone
 * with its head at terms + i, and its tail among the entries from 2 terms on.
 */
#include "core.h"

#define EACH_CONE(i) EACH(i, c->pooled ? 0 : c->terms)
#define TAILS(vector) ((vector) + 2 * c->terms)

static double cone_dot(const Core *c, Index i, const double *left, const double *right, int sign) {
    Index head = c->terms + i;
    return left[head] * right[head] + sign * tail_dot(c, i, TAILS(left), TAILS(right));
}

static double determinant(const Core *c, Index i, const double *point) {
    double head = point[c->terms + i], norm = sqrt(tail_dot(c, i, TAILS(point), TAILS(point)));
    return (head - norm) * (head + norm);
}

/* W times one cone of a vector, or with sign = -1 the inverse of W. `out` may be the vector. */
static void scale_cone(const Core *c, Index i, const double *vector, int sign, double *out) {
    Index k = c->terms + i;
    double eta = sqrt(sign > 0 ? c->eta_squared[k] : 1 / c->eta_squared[k]);
    double head = cone_dot(c, i, c->axis, vector, sign);
    double along = sign * (head + vector[k]) / (1 + c->axis[k]);
    IN_TAIL(j, i) TAILS(out)[j] = eta * (TAILS(vector)[j] + along * TAILS(c->axis)[j]);
    out[k] = eta * head;
}

WIDE void find_scaling(Core *c) {
    const double *s = c->slack, *z = c->dual;
    double products = dot(s, z, c->lines);
    EACH(k, c->lines) c->eta_squared[k] = s[k] / z[k];
    EACH_CONE(i) {
        Index k = c->terms + i;
        double s_root = sqrt(c->determinants[i] = determinant(c, i, s));
        double z_root = sqrt(c->determinants[k] = determinant(c, i, z));
        double length = sqrt(2 + 2 * cone_dot(c, i, s, z, 1) / (s_root * z_root));
        double of_s = 1 / (s_root * length), of_z = 1 / (z_root * length);
        c->axis[k] = of_s * s[k] + of_z * z[k];
        IN_TAIL(j, i) TAILS(c->axis)[j] = of_s * TAILS(s)[j] - of_z * TAILS(z)[j];
        c->eta_squared[k] = s_root / z_root;
        scale_cone(c, i, z, 1, c->scaled);
        products += s_root * z_root;
    }
    c->barrier = products / (double)c->cones;
}

WIDE void subtract_scaled_twice(const Core *c, const double *vector, double *from) {
    EACH(k, c->lines) from[k] -= c->eta_squared[k] * vector[k];
    EACH_CONE(i) {
        Index k = c->terms + i;
        double along = 2 * cone_dot(c, i, c->axis, vector, 1), eta_squared = c->eta_squared[k];
        from[k] -= eta_squared * (along * c->axis[k] - vector[k]);
        IN_TAIL(j, i) TAILS(from)[j] -= eta_squared * (along * TAILS(c->axis)[j] + TAILS(vector)[j]);
    }
}

/* Returns NaN where the step is not finite. */
WIDE double longest_step(const Core *c, const double *step) {
    double approach = 1e-12;
    EACH(side, 2) {
        const double *point = side ? c->dual : c->slack, *move = step + side * c->length;
        EACH(k, c->lines) if (-move[k] > approach * point[k]) approach = -move[k] / point[k];
        EACH_CONE(i) {
            double size = c->determinants[side * c->terms + i];
            double cross = cone_dot(c, i, move, point, -1), own = cone_dot(c, i, move, move, -1);
            approach = larger(approach, (sqrt(fabs(cross * cross - own * size)) - cross) / size);
        }
    }
    return isfinite(dot(step, step, 2 * c->length)) ? 1 / approach : (double)NAN;
}

/* The target for s + ds + W^2 dz that aims at `barrier`, and undoes the curvature of `step`. */
WIDE void aim(const Core *c, const double *step, double barrier, double *target) {
    const double *ds = step, *dz = step + c->length, *scaled = c->scaled;
    double *left = c->moved[0], *right = c->moved[1];
    EACH(k, c->lines) target[k] = (barrier - ds[k] * dz[k]) / c->dual[k];
    EACH_CONE(i) {
        Index k = c->terms + i;
        scale_cone(c, i, ds, -1, left);
        scale_cone(c, i, dz, 1, right);
        target[k] = barrier - cone_dot(c, i, left, right, 1);
        IN_TAIL(j, i) TAILS(target)[j] = -left[k] * TAILS(right)[j] - right[k] * TAILS(left)[j];
        double size = sqrt(c->determinants[i]) * sqrt(c->determinants[k]), shrink = 1 / scaled[k];
        double head = target[k] = cone_dot(c, i, scaled, target, -1) / size;
        IN_TAIL(j, i) TAILS(target)[j] = (TAILS(target)[j] - head * TAILS(scaled)[j]) * shrink;
        scale_cone(c, i, target, 1, target);
    }
}
