/* fp4run-trial BACKEND DEVICE KERNEL: holds one kernel, with its own quantizers, to the reference
 * that the portable kernel is held to. It ends with status 0, or prints why not. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "kernels/check/conformance.h"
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

/* More groups than the device has blocks, so that under every tiling some block goes on from a tile
 * of several steps to another group's, as it does in real layers. */
static fp4_status run_crowded(fp4_conformance *test, bool dual, fp4_error *err)
{
    fp4_case spec = {"more groups than blocks", test->device->processors + 3, .dual = dual};
    fp4_shape *shapes = fp4_calloc(spec.group_count, sizeof *shapes);
    for (int g = 0; g < spec.group_count; g++)
        shapes[g] = (fp4_shape){dual ? 70 : 180, 8 + g % 2 * 8, 288};
    spec.shapes = shapes;
    test->most_variants = ALL_VARIANTS;
    const fp4_status status = fp4_conformance_run(test, &spec, err);
    free(shapes);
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
    for (int i = 0; i < FP4_COUNT(cases) + 2; i++) {
        fp4_case spec = cases[i % FP4_COUNT(cases)];
        spec.seed = i; /* which also picks its tilings */
        const fp4_status status = i < FP4_COUNT(cases) ? fp4_conformance_run(&test, &spec, err)
                                                       : run_crowded(&test, i % 2, err);
        if (status) return status;
        if (own->failures) return fp4_fail(err, FP4_ERR_DEVICE, "%s", own->first_failure.text);
    }
    return own->runs ? FP4_OK : fp4_fail(err, FP4_ERR_INPUT, "it refused every case");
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
