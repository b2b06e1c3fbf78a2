#include "kernels/check/conformance.h"

#include <stdlib.h>

#include "kernels/check/judge.h"
#include "kernels/product.h"
#include "quant/alloc.h"
#include "quant/random.h"

enum { GUARD_BYTES = 256, GUARD = 0xA5 };

/* One case in one format, with the reference's products for each side. */
typedef struct {
    fp4_conformance *test;
    const fp4_case *spec;
    const fp4_case_data *data;
    bool quantized;
    fp4_dot *products[2];
} trial;

void fp4_conformance_start(fp4_conformance *test, const fp4_device *device, int most_variants)
{
    *test = (fp4_conformance){.device = device, .most_variants = most_variants};
    test->tallies[test->count++].name = "quantizer";
    for (const fp4_kernel *const *row = device->backend->kernels; *row; row++)
        if (!(*row)->refuses(device, NULL)) test->tallies[test->count++].name = (*row)->name;
    test->tallies[test->count++].name = device->backend->mixed->name;
}

fp4_tally *fp4_conformance_tally(fp4_conformance *test, const char *name)
{
    fp4_tally *tally = test->tallies;
    while (strcmp(tally->name, name) != 0) tally++;
    return tally;
}

static void record(const trial *t, const char *name, const char *detail, double share,
                   const fp4_error *failure)
{
    fp4_tally *tally = fp4_conformance_tally(t->test, name);
    tally->runs++;
    tally->worst_share = fmax(tally->worst_share, share);
    if (!failure || tally->failures++ > 0) return;
    tally->first_failure = *failure;
    fp4_error_prefix(&tally->first_failure, "%s, %s, %s", t->spec->name,
                     t->data->problem.format == FP4_NVFP4 ? "nvfp4" : "mxfp4", detail);
}

/* Device memory between guards. */
typedef struct {
    uint8_t *inside;
    int64_t bytes;
} guarded;

static guarded guard(fp4_pool *pool, int64_t bytes)
{
    uint8_t *start = fp4_pool_take(pool, bytes + GUARD_BYTES + GUARD_BYTES);
    if (!start) return (guarded){0};
    pool->device->backend->fill(pool->device, start, GUARD, bytes + GUARD_BYTES + GUARD_BYTES);
    return (guarded){start + GUARD_BYTES, bytes};
}

/* Fills host[bytes], and says whether the guards are whole. */
static fp4_status read_guarded(const fp4_device *device, guarded memory, void *host, bool *whole,
                               fp4_error *err)
{
    const fp4_backend *backend = device->backend;
    uint8_t guards[2 * GUARD_BYTES] = {0};
    fp4_status status = backend->finish(device, err);
    if (!status) status = backend->download(device, host, memory.inside, memory.bytes, err);
    if (!status)
        status = backend->download(device, guards, memory.inside - GUARD_BYTES, GUARD_BYTES, err);
    if (!status)
        status = backend->download(device, guards + GUARD_BYTES, memory.inside + memory.bytes,
                                   GUARD_BYTES, err);
    for (size_t i = 0; i < sizeof guards; i++) *whole = *whole && guards[i] == GUARD;
    return status;
}

static uint8_t *reference_bytes(fp4_format format, const fp4_operand *operand,
                                fp4_bf16 *const *host)
{
    uint8_t *bytes = fp4_calloc(fp4_canonical_bytes(format, operand), 1);
    for (int i = 0; i < operand->count; i++) {
        const fp4_matrix *matrix = &operand->matrices[i];
        const float amax = fp4_reference_amax(host[i], matrix->rows * matrix->k);
#pragma omp parallel for if (matrix->rows * matrix->k > 1 << 18)
        for (int64_t row = 0; row < matrix->rows; row++)
            fp4_reference_quantize(format, host[i] + row * matrix->k, matrix->k, amax,
                                   bytes + fp4_codes_at(format, matrix, row),
                                   bytes + fp4_scales_at(format, operand, matrix, row));
    }
    return bytes;
}

static fp4_status try_quantizer(const trial *t, const fp4_operand *operand, fp4_bf16 *const *host,
                                fp4_error *err)
{
    const fp4_device *device = t->test->device;
    const fp4_format format = t->data->problem.format;
    if (fp4_conformance_tally(t->test, "quantizer")->left_out) return FP4_OK;
    fp4_pool pool = {.device = device};
    const guarded out = guard(&pool, fp4_canonical_bytes(format, operand));
    fp4_status status = fp4_pool_check(&pool, err);
    if (status) return status;

    uint8_t *got = fp4_calloc(out.bytes, 1), *wanted = reference_bytes(format, operand, host);
    bool whole = true;
    device->backend->quantize(device, operand, format, out.inside);
    status = read_guarded(device, out, got, &whole, err);
    const fp4_error wrong = {"its bytes are not the reference's"},
                    spilt = {"it wrote past its output"};
    if (!status)
        record(t, "quantizer", host == t->data->inputs ? "inputs" : "weights", 0,
               memcmp(got, wanted, out.bytes) != 0 ? &wrong : (whole ? NULL : &spilt));
    free(got);
    free(wanted);
    fp4_pool_release(&pool);
    return status;
}

static double *exact_rows(const trial *t, const fp4_matrix *matrix, const fp4_bf16 *host)
{
    const int64_t k = matrix->k;
    const float amax = fp4_reference_amax(host, matrix->rows * k);
    double *values = fp4_calloc(matrix->rows * k, sizeof *values);
#pragma omp parallel for if (matrix->rows * k > 1 << 18)
    for (int64_t row = 0; row < matrix->rows; row++) {
        if (t->quantized)
            fp4_reference_round(t->data->problem.format, host + row * k, k, amax, values + row * k);
        else
            for (int64_t i = row * k; i < (row + 1) * k; i++) values[i] = fp4_from_bf16(host[i]);
    }
    return values;
}

static void compute_reference(trial *t)
{
    const fp4_problem *problem = &t->data->problem;
    double *a = NULL;
    for (int side = 0; side < 2; side++)
        t->products[side] = fp4_calloc(fp4_output_count(problem), sizeof(fp4_dot));
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        if (g == 0 || group->input != group[-1].input) {
            free(a);
            a = exact_rows(t, &problem->inputs.matrices[group->input],
                           t->data->inputs[group->input]);
        }
        for (int side = 0; side < problem->sides; side++) {
            const int index = fp4_weight_index(problem, g, side);
            double *w = exact_rows(t, &problem->weights.matrices[index], t->data->weights[index]);
            fp4_reference_product(a + group->first_row * group->k, w, group->m, group->n, group->k,
                                  t->products[side] + group->output);
            free(w);
        }
    }
    free(a);
}

static fp4_status judge_output(const trial *t, double epsilon, const void *output, double *share,
                               fp4_error *failure)
{
    const fp4_problem *problem = &t->data->problem;
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        fp4_judge judge = {.problem = problem, .epsilon = epsilon};
        for (int64_t row = 0, at = group->output; row < group->m; row++)
            for (int64_t column = 0; column < group->n; column++, at++)
                fp4_judge_add(&judge, (fp4_dot[]){t->products[0][at], t->products[1][at]},
                              fp4_load(output, at, problem->output_type), row, column);
        *share = fmax(*share, fp4_judge_share(&judge));
        const fp4_status status = fp4_judge_verdict(&judge, g, failure);
        if (status) return status;
    }
    return FP4_OK;
}

/* Runs with every workspace, and the output, full of one byte. */
static fp4_status run_poisoned(const fp4_product *product, guarded out, int poison, void *host,
                               bool *whole, fp4_error *err)
{
    const fp4_call *call = &product->call;
    const fp4_device *device = call->device;
    device->backend->fill(device, call->weights, poison, call->plan.weight_bytes);
    device->backend->fill(device, call->scratch, poison, call->plan.scratch_bytes);
    device->backend->fill(device, out.inside, poison, out.bytes);
    const fp4_status status = fp4_product_run(product, err);
    return status ? status : read_guarded(device, out, host, whole, err);
}

static fp4_status run_twice(const trial *t, const fp4_product *product, guarded out, fp4_error *err)
{
    void *first = fp4_calloc(out.bytes, 1), *second = fp4_calloc(out.bytes, 1);
    bool whole = true;
    fp4_status status = run_poisoned(product, out, 0xFF, first, &whole, err);
    if (!status) status = run_poisoned(product, out, 0x7F, second, &whole, err);
    if (!status) {
        fp4_error failure = {0};
        double share = 0;
        if (judge_output(t, product->kernel->epsilon, first, &share, &failure) == FP4_OK) {
            if (!whole) fp4_error_set(&failure, "it wrote outside its output");
            if (memcmp(first, second, out.bytes) != 0)
                fp4_error_set(&failure, "a second run, on other leftovers, gave other bits");
        }
        record(t, product->kernel->name, product->call.plan.tiling, share,
               failure.text[0] ? &failure : NULL);
    }
    free(first);
    free(second);
    return status;
}

static fp4_status try_variant(const trial *t, const fp4_kernel *kernel, int variant, int *variants,
                              fp4_error *err)
{
    const fp4_problem *problem = &t->data->problem;
    fp4_pool pool = {.device = t->test->device};
    fp4_product product = {0};
    const guarded out = guard(&pool, fp4_output_bytes(problem));
    fp4_status status = fp4_pool_check(&pool, err);
    if (!status)
        status = fp4_product_open(&product, pool.device, kernel, problem, variant, out.inside, err);
    if (!status) status = run_twice(t, &product, out, err);
    if (status)
        fp4_error_prefix(err, "%s, %s, %s", kernel->name, t->spec->name, product.call.plan.tiling);
    *variants = product.call.plan.variants;
    fp4_product_close(&product);
    fp4_pool_release(&pool);
    return status;
}

static bool is_wanted(const trial *t, const fp4_kernel *kernel)
{
    return !kernel->refuses(t->test->device, &t->data->problem) &&
           !fp4_conformance_tally(t->test, kernel->name)->left_out;
}

/* The kernel's own choice, then others that are spread over its list from a seeded start. */
static fp4_status try_kernel(const trial *t, const fp4_kernel *kernel, fp4_error *err)
{
    int variants = 0;
    fp4_status status = try_variant(t, kernel, FP4_BEST_VARIANT, &variants, err);
    const int others = (int)fp4_min(variants, t->test->most_variants);
    const double start = fp4_random_uniform(t->spec->seed, 0);
    for (int i = 0; i < others && !status; i++)
        status = try_variant(t, kernel, (int)((i + start) * variants / others), &variants, err);
    return status;
}

static fp4_status try_kernels(trial *t, const fp4_kernel *const *kernels, fp4_error *err)
{
    fp4_status status = FP4_OK;
    t->products[0] = t->products[1] = NULL;
    for (; *kernels && !status; kernels++) {
        if (!is_wanted(t, *kernels)) continue;
        if (!t->products[0]) compute_reference(t);
        status = try_kernel(t, *kernels, err);
    }
    free(t->products[0]);
    free(t->products[1]);
    return status;
}

fp4_status fp4_conformance_run(fp4_conformance *test, const fp4_case *spec, fp4_error *err)
{
    const fp4_backend *backend = test->device->backend;
    fp4_case_data data;
    trial t = {.test = test, .spec = spec, .data = &data};
    fp4_status status = fp4_case_open(&data, test->device, spec, err);
    if (!status) status = try_kernels(&t, (const fp4_kernel *[]){backend->mixed, NULL}, err);
    t.quantized = true;
    for (fp4_format format = 0; format < FP4_FORMAT_COUNT && !status; format++) {
        data.problem.format = format;
        status = try_quantizer(&t, &data.problem.inputs, data.inputs, err);
        if (!status) status = try_quantizer(&t, &data.problem.weights, data.weights, err);
        if (!status) status = try_kernels(&t, backend->kernels, err);
    }
    fp4_case_close(&data);
    return status;
}
