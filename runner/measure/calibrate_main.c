/* fp4run-calibrate: times many tilings of the sm90 kernels on the shapes that it is given, so that
 * the constants of their cost model can be fitted, and its choices judged. Not part of fp4run.
 *
 * Each line of standard input is:  NAME SIDES N K ROWS...
 * Each line of output is:          NAME KERNEL VARIANT GEMM_US LAYER_US TILING
 * Variant -1 is the model's choice, and alone has a LAYER_US. The arguments are how many other
 * variants to time, and the inputs' and the weights' recipes. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/check/instance.h"
#include "kernels/device.h"
#include "quant/random.h"
#include "runner/measure/timing.h"

enum { MOST_GROUPS = 512 };

static bool read_case(char *line, fp4_case *spec, fp4_shape *shapes)
{
    const char *name = strsep(&line, " ");
    if (!line) return false;
    *spec = (fp4_case){.shapes = shapes, .shared_input = true};
    snprintf(spec->name, sizeof spec->name, "%.60s", name);
    spec->dual = strtol(line, &line, 10) == 2;
    const int64_t n = strtol(line, &line, 10), k = strtol(line, &line, 10);
    for (char *end; spec->group_count < MOST_GROUPS; line = end) {
        const int64_t m = strtol(line, &end, 10);
        if (end == line) break;
        shapes[spec->group_count++] = (fp4_shape){m, n, k};
    }
    return spec->group_count > 0;
}

typedef struct {
    fp4_gemm_run run;
    fp4_copies copies;
    bool whole;
} launches;

static void launch(void *context, int turn)
{
    launches *work = context;
    work->run.call.weights = fp4_copy_for(&work->copies, turn);
    if (work->whole) fp4_gemm_quantize(&work->run, fp4_gemm_route(&work->run, 1, true));
    fp4_gemm_multiply(&work->run);
}

/* Packed weights do not depend on the tiling, so the first variant's copies serve all. */
static fp4_status time_instance(const char *name, fp4_instance *instance, fp4_pool *pool,
                                fp4_copies *copies, fp4_error *err)
{
    const fp4_timing timing = {.warmup = 1, .repeats = 1, .cold = true};
    fp4_gemm *gemm = &instance->gemm;
    fp4_queue *queue = instance->args.queue;
    instance->args.output = fp4_pool_take(&gemm->pool, fp4_output_bytes(&gemm->problem));
    launches work = {fp4_gemm_bind(gemm, &instance->args)};
    char tiling[48];
    double us[2] = {0};
    fp4_status status = fp4_pool_check(&gemm->pool, err);
    if (!status) status = fp4_instance_run(instance, tiling, err);
    if (!status && copies->count <= 1)
        status = fp4_copy_weights(&work.run, 1, &timing, pool, copies, err);
    work.copies = *copies;
    const fp4_timed timed = {launch, &work, copies->count};
    if (!status) status = fp4_time_briefly(queue, timed, &timing, &us[0], err);
    work.whole = true;
    if (!status && gemm->plan.variant == FP4_BEST_VARIANT)
        status = fp4_time_briefly(queue, timed, &timing, &us[1], err);
    if (!status)
        printf("%s %s %d %.2f %.2f %s\n", name, gemm->kernel->name, gemm->plan.variant, us[0],
               us[1], tiling);
    return status;
}

static const char *refusal(const fp4_kernel *kernel, const fp4_device *device,
                           const void *quantized)
{
    return fp4_case_refusal(quantized, kernel);
}

static fp4_status time_variants(const char *name, fp4_queue *queue, fp4_quantized_case *quantized,
                                uint64_t others, fp4_error *err)
{
    const fp4_kernel *kernel = NULL;
    fp4_pool pool = {.device = queue->device};
    fp4_copies copies = {0};
    fp4_status status = fp4_kernel_choose(queue->device, "sm90", refusal, quantized, &kernel, err);
    for (int variant = FP4_BEST_VARIANT, count = 0; variant < count && !status; variant++) {
        if (variant > 1 && fp4_random_bits(count, variant) % count >= others) continue;
        fp4_instance instance;
        status = fp4_instance_open(&instance, queue, quantized, kernel, variant, err);
        if (!status) status = time_instance(name, &instance, &pool, &copies, err);
        count = instance.gemm.plan.variants;
        fp4_instance_close(&instance);
    }
    fp4_pool_release(&pool);
    return status;
}

static fp4_status time_case(const fp4_device *device, const fp4_case *spec, char **arguments,
                            fp4_error *err)
{
    const fp4_recipe *inputs = fp4_recipe_find(arguments[1]),
                     *weights = fp4_recipe_find(arguments[2]);
    if (!inputs || !weights) return fp4_fail(err, FP4_ERR_INPUT, "there is no such recipe");
    fp4_queue queue = fp4_device_queue(device);
    fp4_case_data data;
    fp4_quantized_case quantized = {0};
    fp4_status status = fp4_case_open(&data, device, spec, err);
    if (!status)
        status =
            fp4_quantized_case_open(&quantized, &queue, &data, inputs->rule, weights->rule, err);
    if (!status)
        status =
            time_variants(spec->name, &queue, &quantized, strtoul(arguments[0], NULL, 10), err);
    fp4_quantized_case_close(&quantized);
    fp4_case_close(&data);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: fp4run-calibrate VARIANTS INPUTS WEIGHTS < SHAPES\n", stderr);
        return 2;
    }
    const fp4_backend *backend;
    fp4_device device = {0};
    fp4_error err;
    fp4_status status = fp4_backend_load("cuda", &backend, &err);
    if (!status) status = fp4_device_open(backend, 0, 1, &device, &err);
    if (!status) fp4_allocator_cache_blocks(&device);
    for (char line[4096]; !status && fgets(line, sizeof line, stdin); fflush(stdout)) {
        fp4_shape shapes[MOST_GROUPS];
        fp4_case spec;
        if (read_case(line, &spec, shapes)) status = time_case(&device, &spec, argv + 1, &err);
    }
    if (status) fprintf(stderr, "fp4run-calibrate: %s\n", err.text);
    fp4_device_close(&device);
    return status != FP4_OK;
}
