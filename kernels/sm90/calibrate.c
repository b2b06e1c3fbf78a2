/* fp4run-calibrate: times many tilings of the sm90 kernels on the shapes that it is given, so that
 * the constants in cost.c can be fitted, and the model's choices judged. Not part of fp4run.
 *
 * Each line of standard input is:  NAME SIDES N K ROWS...
 * Each line of output is:          NAME KERNEL VARIANT MICROSECONDS TILING
 * Variant -1 is the model's choice. An argument names one kernel. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/check/case.h"
#include "kernels/check/spot.h"
#include "kernels/device.h"
#include "kernels/timing.h"
#include "quant/random.h"

enum { MOST_GROUPS = 512, MOST_VARIANTS = 60 /* on average */, REPEATS = 3 };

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

static fp4_status time_variants(const char *name, fp4_case_data *data, const fp4_kernel *kernel,
                                fp4_error *err)
{
    const fp4_timing timing = {.warmup = 1, .repeats = REPEATS, .cold = true};
    void *output = fp4_pool_take(&data->pool, fp4_output_bytes(&data->problem));
    fp4_status status = fp4_pool_check(&data->pool, err);
    for (int variant = FP4_BEST_VARIANT, count = 0; variant < count && !status; variant++) {
        fp4_product product;
        double samples[REPEATS];
        if (variant >= 0 && fp4_random_bits(count, variant) % count >= MOST_VARIANTS) continue;
        status = fp4_product_open(&product, data->pool.device, kernel, &data->problem, variant,
                                  output, err);
        if (!status) status = fp4_product_run(&product, err);
        if (!status) status = fp4_time_multiply(&product, &timing, samples, err);
        if (!status && variant == FP4_BEST_VARIANT) status = fp4_spot_check(&product, err);
        if (!status)
            printf("%s %s %d %.2f %s\n", name, kernel->name, variant,
                   fp4_summarize(samples, REPEATS).median, product.call.plan.tiling);
        count = product.call.plan.variants;
        fp4_product_close(&product);
    }
    return status;
}

static fp4_status time_case(const fp4_device *device, const fp4_case *spec, const char *wanted,
                            fp4_error *err)
{
    fp4_case_data data;
    fp4_status status = fp4_case_open(&data, device, spec, err);
    for (fp4_format format = 0; format < FP4_FORMAT_COUNT && !status; format++) {
        data.problem.format = format;
        const fp4_kernel *kernel;
        fp4_error refusal;
        if (!fp4_kernel_choose(device, &data.problem, wanted, &kernel, &refusal))
            status = time_variants(spec->name, &data, kernel, err);
    }
    fp4_case_close(&data);
    return status;
}

int main(int argc, char **argv)
{
    const fp4_backend *backend;
    fp4_device device = {0};
    fp4_error err;
    fp4_status status = fp4_backend_load("cuda", &backend, &err);
    if (!status) status = fp4_device_open(backend, 0, 1, &device, &err);
    for (char line[4096]; !status && fgets(line, sizeof line, stdin); fflush(stdout)) {
        fp4_shape shapes[MOST_GROUPS];
        fp4_case spec;
        if (read_case(line, &spec, shapes))
            status = time_case(&device, &spec, argc > 1 ? argv[1] : "sm90", &err);
    }
    if (status) fprintf(stderr, "fp4run-calibrate: %s\n", err.text);
    fp4_device_close(&device);
    return status != FP4_OK;
}
