/* The bound on a product C is eps * |C| + 1e-6 * | |A| |W|^T |, in Frobenius norms. Here the two
 * terms are added for each element before the norm is taken, which allows no more than that, and
 * lets the allowance be carried through a dual product's gating. */
#include "kernels/check/judge.h"

#include <inttypes.h>

static const double OF_MAGNITUDE = 1e-6;
static const double STRAY_EPSILONS = 8; /* of the element's sum of magnitudes */

static double exact(const fp4_problem *problem, const fp4_dot *products)
{
    if (problem->sides == 1) return products[0].value;
    return fp4_reference_gated(problem->activation, products[0].value, products[1].value);
}

static double slack(fp4_dot product, double of_value, double of_magnitude)
{
    return of_value * fabs(product.value) + of_magnitude * product.magnitude;
}

/* How far the output moves if each product moves by its slack. */
static double allowed(const fp4_problem *problem, const fp4_dot *products, double of_value,
                      double of_magnitude)
{
    const double first = slack(products[0], of_value, of_magnitude);
    if (problem->sides == 1) return first;
    const double gate = products[0].value, up = products[1].value;
    const double second = slack(products[1], of_value, of_magnitude), at = exact(problem, products);
    double moved = 0;
    for (int corner = 0; corner < 4; corner++) {
        const double there =
            fp4_reference_gated(problem->activation, gate + (corner & 1 ? first : -first),
                                up + (corner & 2 ? second : -second));
        moved = fmax(moved, fabs(there - at));
    }
    /* The sigmoid is computed in fp32. That alone moves an output whose sides are both clamped. */
    if (problem->activation == FP4_SWIGLU_CLAMPED) moved += OF_MAGNITUDE * fabs(at);
    return moved + 1e-7 * fabs(gate * up);
}

/* The error beyond the one rounding to the output's type. */
static double excess(fp4_type type, double got, double wanted)
{
    static const struct {
        int fraction, least, most;
    } types[] = {
        [FP4_BF16] = {7, -126, 127}, [FP4_FP16] = {10, -14, 15}, [FP4_FP32] = {23, -126, 127}};
    const int fraction = types[type].fraction, most = types[type].most;
    if (isnan(got)) return INFINITY;
    if (isinf(got)) {
        const double overflows_from = ldexp(2 - ldexp(0.5, -fraction), most);
        return fmax(overflows_from - (got > 0 ? wanted : -wanted), 0);
    }
    const int exponent = (int)fp4_max(got == 0 ? INT32_MIN : ilogb(got), types[type].least);
    return fmax(fabs(got - wanted) - ldexp(0.5, exponent - fraction), 0);
}

void fp4_judge_add(fp4_judge *judge, const fp4_dot *products, double got, int64_t row,
                   int64_t column)
{
    const fp4_problem *problem = judge->problem;
    const double wanted = exact(problem, products);
    const double error = excess(problem->output_type, got, wanted);
    const double bound = allowed(problem, products, judge->epsilon, OF_MAGNITUDE);
    judge->error_squares += error * error;
    judge->allowed_squares += bound * bound;
    if (judge->has_stray || error <= bound) return;
    if (error <= allowed(problem, products, 0, STRAY_EPSILONS * judge->epsilon)) return;
    judge->has_stray = true;
    judge->stray_row = row;
    judge->stray_column = column;
    judge->stray_got = got;
    judge->stray_wanted = wanted;
}

void fp4_judge_join(fp4_judge *judge, const fp4_judge *later)
{
    fp4_judge both = judge->has_stray ? *judge : *later;
    both.error_squares = judge->error_squares + later->error_squares;
    both.allowed_squares = judge->allowed_squares + later->allowed_squares;
    *judge = both;
}

double fp4_judge_share(const fp4_judge *judge)
{
    return judge->error_squares == 0 ? 0 : sqrt(judge->error_squares / judge->allowed_squares);
}

fp4_status fp4_judge_verdict(const fp4_judge *judge, int group, fp4_error *err)
{
    if (judge->has_stray)
        return fp4_fail(
            err, FP4_ERR_DEVICE,
            "group %d: output [%" PRId64 ", %" PRId64 "] is %.9g, and float64 gives %.9g", group,
            judge->stray_row, judge->stray_column, judge->stray_got, judge->stray_wanted);
    if (fp4_judge_share(judge) <= 1) return FP4_OK;
    return fp4_fail(err, FP4_ERR_DEVICE,
                    "group %d: the error against float64 is %.3g times the bound", group,
                    fp4_judge_share(judge));
}
