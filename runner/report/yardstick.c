#include "runner/report/view.h"

#include <math.h>
#include <string.h>

#include "quant/alloc.h"

typedef struct {
    const char *name;
    double value;
} entry;

/* The SQNR in dB of one Gaussian tensor under each format's plain recipe. The name of a built-in
 * recipe starts with that of its format. */
static const entry formats[] = {{"nvfp4", 20.44}, {"mxfp4", 19}, {"fp8", 31.5}, {"none", INFINITY}};

/* How many times an op's output carries the noise of its two operands: about once for each GEMM. */
static const entry ops[] = {
    {"gemm", 0.99}, {"grouped_gemm", 0.99}, {"dual_gemm", 1.96}, {"mlp", 2.9}};

static double look_up(const entry *entries, int count, const char *name)
{
    const size_t length = strcspn(name, "-");
    for (const entry *own = entries; own < entries + count; own++)
        if (strlen(own->name) == length && strncmp(own->name, name, length) == 0) return own->value;
    return NAN;
}

/* Older result files do not name each operand's recipe. They had only built-in recipes, so the
 * row's own recipe name applies. */
static double operand_db(const fp4_result_row *row, const char *recipe)
{
    return look_up(formats, FP4_COUNT(formats), recipe[0] ? recipe : row->recipe);
}

fp4_yardstick fp4_yardstick_for(const fp4_result_row *row)
{
    const double weight = operand_db(row, row->weight_recipe);
    const double input = operand_db(row, row->input_recipe);
    const double noise = pow(10, -weight / 10) + pow(10, -input / 10);
    const double output = -10 * log10(noise * look_up(ops, FP4_COUNT(ops), row->op));
    /* If nothing is quantized, the only error is the output's rounding, which has no yardstick. */
    return (fp4_yardstick){weight, input, noise > 0 ? output : NAN};
}
