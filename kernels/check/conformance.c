#include "kernels/check/conformance.h"

#include <stdlib.h>

#include "kernels/check/instance.h"
#include "kernels/check/judge.h"
#include "kernels/device.h"
#include "quant/alloc.h"
#include "quant/random.h"

enum { GUARD_BYTES = 256, GUARD = 0xA5 };

/* The kernel for any mixed operands has one way to read each kind, so two pairs cover it. */
static const struct {
    fp4_rule inputs, weights;
    bool for_mixed;
} pairs[] = {
    {FP4_RULE_NONE, FP4_RULE_NONE, true},
    {FP4_RULE_NV, FP4_RULE_NV},
    {FP4_RULE_MX, FP4_RULE_MX},
    {FP4_RULE_NONE, FP4_RULE_NV},
    {FP4_RULE_NONE, FP4_RULE_MX},
    {FP4_RULE_FP8_TOKEN, FP4_RULE_NV},
    {FP4_RULE_FP8_TOKEN, FP4_RULE_MX, true},
};

/* One case under one pair of recipes, with the reference's products for each side. */
typedef struct {
    fp4_conformance *test;
    const fp4_case *spec;
    const fp4_case_data *data;
    fp4_queue *queue;
    fp4_quantized_case quantized;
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
    fp4_error_prefix(&tally->first_failure, "%s, %s by %s, %s", t->spec->name,
                     fp4_recipes[t->quantized.inputs.source.rule].name,
                     fp4_recipes[t->quantized.weights.source.rule].name, detail);
}

/* Device memory between guards. */
typedef struct {
    uint8_t *inside;
    int64_t bytes;
} guarded;

static guarded guard(fp4_queue *queue, fp4_pool *pool, int64_t bytes)
{
    uint8_t *start = fp4_pool_take(pool, bytes + GUARD_BYTES + GUARD_BYTES);
    if (!start) return (guarded){0};
    pool->device->backend->fill(queue, start, GUARD, bytes + GUARD_BYTES + GUARD_BYTES);
    return (guarded){start + GUARD_BYTES, bytes};
}

/* Fills host[bytes], and says whether the guards are whole. */
static fp4_status read_guarded(fp4_queue *queue, guarded memory, void *host, bool *whole,
                               fp4_error *err)
{
    uint8_t *all = NULL;
    const fp4_status status =
        fp4_fetch(queue, memory.inside - GUARD_BYTES, memory.bytes + GUARD_BYTES + GUARD_BYTES,
                  (void **)&all, err);
    if (status) return status;
    memcpy(host, all + GUARD_BYTES, memory.bytes);
    for (int i = 0; i < GUARD_BYTES; i++)
        *whole = *whole && all[i] == GUARD && all[GUARD_BYTES + memory.bytes + i] == GUARD;
    free(all);
    return FP4_OK;
}

/* For free(). */
static uint8_t *reference_bytes(fp4_operand shape, fp4_bf16 *const *host)
{
    shape.data = fp4_calloc(fp4_converted_bytes(&shape), 1);
    for (int i = 0; i < shape.count; i++) {
        const fp4_matrix to = fp4_host_matrix(&shape, i);
        const int64_t blocks = fp4_row_blocks(to.format, to.k);
        const float amax = fp4_reference_amax(host[i], to.rows * to.k);
#pragma omp parallel for if (to.rows * to.k > 1 << 18)
        for (int64_t row = 0; row < to.rows; row++)
            fp4_reference_quantize(to.format, host[i] + row * to.k, to.k, amax,
                                   to.codes + fp4_code_bytes(to.format, row * blocks),
                                   to.scales + row * blocks);
    }
    return shape.data;
}

static fp4_status check_bytes(const trial *t, const fp4_operand *converted, guarded out,
                              fp4_bf16 *const *host, fp4_error *err)
{
    uint8_t *got = fp4_calloc(out.bytes, 1), *wanted = reference_bytes(*converted, host);
    bool whole = true;
    const fp4_status status = read_guarded(t->queue, out, got, &whole, err);
    const fp4_error wrong = {"its bytes are not the reference's"},
                    spilt = {"it wrote past its output"};
    if (!status)
        record(t, "quantizer", host == t->data->inputs.host ? "inputs" : "weights", 0,
               memcmp(got, wanted, out.bytes) != 0 ? &wrong : (whole ? NULL : &spilt));
    free(got);
    free(wanted);
    return status;
}

static fp4_status try_quantizer(const trial *t, const fp4_operand *source, fp4_bf16 *const *host,
                                fp4_error *err)
{
    if (fp4_conformance_tally(t->test, "quantizer")->left_out) return FP4_OK;
    fp4_pool pool = {.device = t->test->device};
    fp4_operand converted;
    fp4_status status = fp4_operand_start_converted(&converted, source, 0, err);
    const guarded out = guard(t->queue, &pool, fp4_converted_bytes(&converted));
    if (!status) status = fp4_operand_upload(&converted, &pool, err);
    if (!status) status = fp4_pool_check(&pool, err);
    fp4_operand_bind_converted(&converted, source, out.inside);
    if (!status) pool.device->backend->convert(t->queue, source, &converted, 0);
    if (!status) status = check_bytes(t, &converted, out, host, err);
    fp4_operand_free(&converted);
    fp4_pool_release(&pool);
    return status;
}

/* `rows` of a matrix from the `first`, as the reference quantizes them. For free(). */
static double *exact_rows(const fp4_operand *source, int index, const fp4_bf16 *host, int64_t first,
                          int64_t rows, const int32_t *row_tokens, float amax)
{
    const int64_t k = fp4_extent_of(source, index).k;
    double *values = fp4_calloc(rows * k, sizeof *values);
#pragma omp parallel for if (rows * k > 1 << 18)
    for (int64_t row = 0; row < rows; row++)
        fp4_reference_values(source->rule, host + fp4_source_row(row_tokens, first + row) * k, k,
                             amax, values + row * k);
    return values;
}

static float reference_amax(const fp4_case_operand *own, int index)
{
    const fp4_extent extent = fp4_extent_of(&own->operand, index);
    return fp4_reference_amax(own->host[index], extent.rows * extent.k);
}

static void compute_side(const trial *t, const fp4_group *group, const double *a, int index,
                         fp4_dot *products)
{
    const fp4_case_operand *weights = &t->data->weights;
    double *w = exact_rows(&t->quantized.weights.source, index, weights->host[index], 0, group->n,
                           NULL, reference_amax(weights, index));
    fp4_reference_product(a, w, group->m, group->n, group->k, products);
    const int64_t first = fp4_extent_of(&weights->operand, index).first_row;
    for (int64_t at = 0; t->data->biases && at < group->m * group->n; at++)
        products[at] = fp4_with_bias(products[at], t->data->biases[first + at % group->n]);
    free(w);
}

static void compute_reference(trial *t, const fp4_problem *problem)
{
    const fp4_case_operand *inputs = &t->data->inputs;
    float amax = 0;
    for (int side = 0; side < 2; side++)
        t->products[side] = fp4_calloc(fp4_output_count(problem), sizeof(fp4_dot));
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        if (g == 0 || group->input > 0) amax = reference_amax(inputs, group->input);
        double *a =
            exact_rows(&t->quantized.inputs.source, group->input, inputs->host[group->input],
                       group->first_row, group->m, t->data->row_tokens, amax);
        for (int side = 0; side < problem->sides; side++)
            compute_side(t, group, a, fp4_weight_index(problem->group_count, g, side),
                         t->products[side] + group->output);
        free(a);
    }
}

/* Each row has a judge of its own, so that the verdict is the same on any number of threads. */
static fp4_judge judge_group(const trial *t, const fp4_gemm *gemm, const fp4_group *group,
                             const void *output)
{
    fp4_judge whole = {.problem = &gemm->problem, .epsilon = gemm->kernel->epsilon};
    fp4_judge *rows = fp4_calloc(group->m, sizeof *rows);
#pragma omp parallel for if (group->m * group->n > 1 << 16)
    for (int64_t row = 0; row < group->m; row++) {
        fp4_judge own = whole;
        for (int64_t column = 0, at = group->output + row * group->n; column < group->n;
             column++, at++)
            fp4_judge_add(&own, (fp4_dot[]){t->products[0][at], t->products[1][at]},
                          fp4_load(output, at, gemm->problem.output_type), row, column);
        rows[row] = own;
    }
    for (int64_t row = 0; row < group->m; row++) fp4_judge_join(&whole, &rows[row]);
    free(rows);
    return whole;
}

static fp4_status judge_output(const trial *t, const fp4_gemm *gemm, const void *output,
                               double *share, fp4_error *failure)
{
    for (int g = 0; g < gemm->problem.group_count; g++) {
        const fp4_judge judge = judge_group(t, gemm, &gemm->problem.groups[g], output);
        *share = fmax(*share, fp4_judge_share(&judge));
        const fp4_status status = fp4_judge_verdict(&judge, g, failure);
        if (status) return status;
    }
    return FP4_OK;
}

/* Runs with the packed weights, the workspace and the output full of one byte. */
static fp4_status run_poisoned(const fp4_instance *instance, guarded out, int poison, void *host,
                               bool *whole, char tiling[48], fp4_error *err)
{
    const fp4_gemm_args *args = &instance->args;
    const fp4_backend *backend = args->queue->device->backend;
    backend->fill(args->queue, args->weights, poison, instance->gemm.plan.weight_bytes);
    backend->fill(args->queue, args->workspace, poison, instance->gemm.workspace_bytes);
    backend->fill(args->queue, out.inside, poison, out.bytes);
    const fp4_status status = fp4_instance_run(instance, tiling, err);
    return status ? status : read_guarded(args->queue, out, host, whole, err);
}

static fp4_status run_twice(const trial *t, const fp4_instance *instance, guarded out,
                            char tiling[48], fp4_error *err)
{
    void *first = fp4_calloc(out.bytes, 1), *second = fp4_calloc(out.bytes, 1);
    bool whole = true;
    fp4_status status = run_poisoned(instance, out, 0xFF, first, &whole, tiling, err);
    if (!status) status = run_poisoned(instance, out, 0x7F, second, &whole, tiling, err);
    if (!status) {
        fp4_error failure = {0};
        double share = 0;
        if (judge_output(t, &instance->gemm, first, &share, &failure) == FP4_OK) {
            if (!whole) fp4_error_set(&failure, "it wrote outside its output");
            if (memcmp(first, second, out.bytes) != 0)
                fp4_error_set(&failure, "a second run, on other leftovers, gave other bits");
        }
        record(t, instance->gemm.kernel->name, tiling, share, failure.text[0] ? &failure : NULL);
    }
    free(first);
    free(second);
    return status;
}

static fp4_status try_variant(trial *t, const fp4_kernel *kernel, int variant, int *variants,
                              fp4_error *err)
{
    fp4_instance instance;
    fp4_gemm *gemm = &instance.gemm;
    fp4_status status = fp4_instance_open(&instance, t->queue, &t->quantized, kernel, variant, err);
    char tiling[48] = "";
    if (!status) {
        const guarded out = guard(t->queue, &gemm->pool, fp4_output_bytes(&gemm->problem));
        instance.args.output = out.inside;
        if (!t->products[0]) compute_reference(t, &gemm->problem);
        status = fp4_pool_check(&gemm->pool, err);
        if (!status) status = run_twice(t, &instance, out, tiling, err);
    }
    if (status)
        fp4_error_prefix(err, "%s, %s, variant %d %s", kernel->name, t->spec->name, variant,
                         tiling);
    *variants = gemm->plan.variants;
    fp4_instance_close(&instance);
    return status;
}

/* The kernel's own choice, then others that are spread over its list from a seeded start. */
static fp4_status try_kernel(trial *t, const fp4_kernel *kernel, fp4_error *err)
{
    if (fp4_case_refusal(&t->quantized, kernel) ||
        fp4_conformance_tally(t->test, kernel->name)->left_out)
        return FP4_OK;
    int variants = 0;
    fp4_status status = try_variant(t, kernel, FP4_BEST_VARIANT, &variants, err);
    const int others = (int)fp4_min(variants, t->test->most_variants);
    const double start = fp4_random_uniform(t->spec->seed, 0);
    for (int i = 0; i < others && !status; i++)
        status = try_variant(t, kernel, (int)((i + start) * variants / others), &variants, err);
    return status;
}

static fp4_status try_pair(trial *t, int pair, fp4_error *err)
{
    const fp4_backend *backend = t->test->device->backend;
    fp4_quantized_case *own = &t->quantized;
    const fp4_rule inputs = pairs[pair].inputs, weights = pairs[pair].weights;
    fp4_status status = fp4_quantized_case_open(own, t->queue, t->data, inputs, weights, err);
    if (!status && fp4_rule_is_fp4(inputs))
        status = try_quantizer(t, &own->inputs.source, t->data->inputs.host, err);
    if (!status && fp4_rule_is_fp4(inputs))
        status = try_quantizer(t, &own->weights.source, t->data->weights.host, err);
    /* In one case of four, kernels pack their weights from codes. */
    if (!status && fp4_rule_is_fp4(weights) && t->spec->seed % 4 == 3)
        status = fp4_convert(&own->weights, t->queue, err);
    for (const fp4_kernel *const *kernel = backend->kernels; *kernel && !status; kernel++)
        status = try_kernel(t, *kernel, err);
    if (!status && pairs[pair].for_mixed) status = try_kernel(t, backend->mixed, err);
    fp4_quantized_case_close(own);
    free(t->products[0]);
    free(t->products[1]);
    return status;
}

fp4_status fp4_conformance_run(fp4_conformance *test, const fp4_case *spec, fp4_error *err)
{
    fp4_queue queue = fp4_device_queue(test->device);
    fp4_case_data data;
    fp4_status status = fp4_case_open(&data, test->device, spec, err);
    for (int pair = 0; pair < FP4_COUNT(pairs) && !status; pair++)
        status = try_pair(&(trial){test, spec, &data, &queue}, pair, err);
    fp4_case_close(&data);
    return status;
}
