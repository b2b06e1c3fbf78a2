/* fp4run-trial BACKEND DEVICE KERNEL: holds one kernel, with its own quantizers, to the reference
 * that the portable kernel is held to. It ends with status 0, or prints why not. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "kernels/check/conformance.h"
#include "kernels/check/instance.h"
#include "kernels/device.h"
#include "quant/alloc.h"

enum { VARIANTS_TO_TRY = 3, ALL_VARIANTS = 64 };

/* Some rows take only bf16, aligned sizes, one group, or many rows; each must take some case. */
static const fp4_case cases[] = {
    {"edges", FP4_SHAPES({1, 1, 1}, {0, 8, 32}, {3, 5, 0}, {33, 129, 40}, {130, 65, 300}),
     .output_type = FP4_FP32},
    {"all 16 codes", FP4_SHAPES({40, 136, 512}), .data = FP4_DATA_ALL_CODES,
     .output_type = FP4_FP32},
    {"few rows, long K", FP4_SHAPES({5, 264, 4200}), .data = FP4_DATA_SPREAD, .spread = 3},
    {"more tiles than blocks", FP4_SHAPES({1000, 3072, 64})},
    {"groups", FP4_SHAPES({200, 520, 320}, {0, 520, 320}, {7, 520, 320}), .shared_input = true},
    {"few rows, dual", FP4_SHAPES({3, 70, 600}, {0, 70, 600}, {20, 70, 600}), .dual = true,
     .shared_input = true},
    {"dual", FP4_SHAPES({150, 200, 800}, {9, 72, 96}), .dual = true, .output_type = FP4_FP16},
};

/* Under every tiling: the tallest tile, on each block of a cluster, for more steps than any ring
 * has stages; and so few tiles that K is split. */
static const fp4_case for_every_tiling[] = {
    {"the largest tiles", FP4_SHAPES({256, 392, 3100})},
    {"few tiles", FP4_SHAPES({5, 200, 4200}), .dual = true, .biases = true},
};

/* More groups than the device has blocks, so that under every tiling some block goes on from a tile
 * of several steps to another group's, as it does in real layers. */
static fp4_status run_crowded(fp4_conformance *test, bool dual, fp4_error *err)
{
    fp4_case spec = {"more groups than blocks", test->device->processors + 3, .dual = dual};
    fp4_shape *shapes = fp4_calloc(spec.group_count, sizeof *shapes);
    for (int g = 0; g < spec.group_count; g++)
        shapes[g] = (fp4_shape){dual ? 70 : 180, 8 + g % 2 * 8, 288};
    spec.shapes = shapes;
    const fp4_status status = fp4_conformance_run(test, &spec, err);
    free(shapes);
    return status;
}

static fp4_status run_case(fp4_conformance *test, int index, fp4_error *err)
{
    const int later = index - FP4_COUNT(cases);
    test->most_variants = later < 0 ? VARIANTS_TO_TRY : ALL_VARIANTS;
    if (later >= FP4_COUNT(for_every_tiling)) return run_crowded(test, index % 2, err);
    fp4_case spec = later < 0 ? cases[index] : for_every_tiling[later];
    spec.seed = index; /* which also picks its tilings */
    return fp4_conformance_run(test, &spec, err);
}

static const fp4_case with_nan = {"NaN", FP4_SHAPES({3, 8, 600}), .output_type = FP4_FP32};

/* The second token gets a NaN, which must reach all of its outputs and no others. */
static fp4_status run_with_nan(fp4_instance *instance, fp4_error *err)
{
    fp4_queue *queue = instance->args.queue;
    const fp4_shape shape = *with_nan.shapes;
    const int64_t bytes = fp4_output_bytes(&instance->gemm.problem);
    float *output = NULL;
    char tiling[48];
    queue->device->backend->fill(queue, (fp4_bf16 *)instance->args.inputs + shape.k + shape.k / 2,
                                 0xFF, sizeof(fp4_bf16));
    instance->args.output = fp4_pool_take(&instance->gemm.pool, bytes);
    fp4_status status = fp4_pool_check(&instance->gemm.pool, err);
    if (!status) status = fp4_instance_run(instance, tiling, err);
    if (!status) status = fp4_fetch(queue, instance->args.output, bytes, (void **)&output, err);
    for (int64_t i = 0; !status && i < shape.m * shape.n; i++)
        if (!isnan(output[i]) == (i / shape.n == 1))
            status = fp4_fail(err, FP4_ERR_DEVICE, "it does not mark just the token that has NaN");
    free(output);
    return status;
}

static fp4_status try_nan(const fp4_device *device, const fp4_kernel *kernel, fp4_rule rule,
                          fp4_error *err)
{
    fp4_queue queue = fp4_device_queue(device);
    fp4_case_data data;
    fp4_quantized_case quantized = {0};
    fp4_instance instance = {0};
    fp4_status status = fp4_case_open(&data, device, &with_nan, err);
    if (!status) status = fp4_quantized_case_open(&quantized, &queue, &data, rule, rule, err);
    if (!status && !fp4_case_refusal(&quantized, kernel)) {
        status = fp4_instance_open(&instance, &queue, &quantized, kernel, FP4_BEST_VARIANT, err);
        if (!status) status = run_with_nan(&instance, err);
    }
    fp4_instance_close(&instance);
    fp4_quantized_case_close(&quantized);
    fp4_case_close(&data);
    return status;
}

static fp4_status try_kernel(const fp4_device *device, const char *name, fp4_error *err)
{
    fp4_conformance test;
    fp4_conformance_start(&test, device, VARIANTS_TO_TRY);
    const fp4_tally *own = NULL;
    for (fp4_tally *tally = test.tallies; tally < test.tallies + test.count; tally++) {
        tally->left_out = strcmp(tally->name, name) != 0;
        if (!tally->left_out) own = tally;
    }
    if (!own) return fp4_fail(err, FP4_ERR_INPUT, "the device has no kernel %s", name);
    for (int i = 0; i < FP4_COUNT(cases) + FP4_COUNT(for_every_tiling) + 2; i++) {
        const fp4_status status = run_case(&test, i, err);
        if (status) return status;
        if (own->failures) return fp4_fail(err, FP4_ERR_DEVICE, "%s", own->first_failure.text);
    }
    if (!own->runs) return fp4_fail(err, FP4_ERR_INPUT, "it refused every case");
    const fp4_kernel *kernel = NULL;
    fp4_status status = fp4_kernel_choose(device, name, NULL, NULL, &kernel, err);
    if (status || kernel->needs_fixed_sizes) return status; /* which only raises the flag */
    status = try_nan(device, kernel, FP4_RULE_NV, err);
    return status ? status : try_nan(device, kernel, FP4_RULE_MX, err);
}

static fp4_status try_on_device(char *const *arguments, fp4_error *err)
{
    const fp4_backend *backend = NULL;
    fp4_device device;
    fp4_error why;
    fp4_status status = fp4_backend_load(arguments[0], &backend, err);
    if (status) return status;
    if (fp4_device_open(backend, (int)strtol(arguments[1], NULL, 10), 1, &device, &why))
        return fp4_fail(err, FP4_ERR_DEVICE,
                        "a second process cannot open the device (%s); if it admits only one, set "
                        "FP4RUN_TRIAL_SECONDS=0 and check that `fp4run selftest` passes",
                        why.text);
    status = try_kernel(&device, arguments[2], err);
    fp4_device_close(&device);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: fp4run-trial BACKEND DEVICE KERNEL\n", stderr);
        return 2;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);               /* never outlive the rank that keeps the time */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* a crash is an answer, and needs no dump */
    fp4_error err;
    if (try_on_device(argv + 1, &err) == FP4_OK) return 0;
    puts(err.text);
    return 1;
}
