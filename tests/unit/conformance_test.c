/* Every kernel of every device that is here, against float64. */
#include <criterion/criterion.h>
#include <stdio.h>

#include "kernels/check/conformance.h"
#include "kernels/device.h"
#include "quant/alloc.h"

static fp4_device device;
static fp4_conformance test;
static fp4_error err;

static void start(const char *name, int variants)
{
    const fp4_backend *backend = NULL;
    if (fp4_backend_load(name, &backend, &err) || backend->count(&err) == 0) {
        cr_assert_str_neq(name, "cpu", "%s", err.text);
        cr_skip_test("no %s device: %s", name, err.text);
    }
    cr_assert_eq(fp4_device_open(backend, 0, 2, &device, &err), FP4_OK, "%s", err.text);
    fp4_conformance_start(&test, &device, variants);
}

/* Of a large tier's cases, a kernel may refuse all. */
static void conclude(fp4_status status, bool all_must_run)
{
    cr_expect_eq(status, FP4_OK, "%s", err.text);
    cr_expect_gt(test.tallies[0].runs, 0);
    for (const fp4_tally *tally = test.tallies; tally < test.tallies + test.count; tally++) {
        cr_expect_eq(tally->failures, 0, "%s: %s", tally->name, tally->first_failure.text);
        cr_expect(tally->runs > 0 || !all_must_run, "%s never ran", tally->name);
    }
    fp4_device_close(&device);
}

Test(conformance, small_tier_on_the_cpu)
{
    start("cpu", 0);
    conclude(fp4_conformance_small_tier(&test, &err), true);
}

/* The CPU, watched as if its conversions ran only once the queue is finished. */
static const fp4_backend *cpu;
static int queued_conversions, early_releases;

static void convert_later(fp4_queue *queue, const fp4_operand *from, const fp4_operand *to,
                          int hadamard)
{
    queued_conversions++;
    cpu->convert(queue, from, to, hadamard);
}

static fp4_status finish_conversions(fp4_queue *queue, fp4_error *error)
{
    queued_conversions = 0;
    return cpu->finish(queue, error);
}

static void watch_release(const fp4_device *own, void *memory)
{
    early_releases += queued_conversions > 0;
    cpu->release(own, memory);
}

Test(conformance, operands_that_no_kernel_takes_outlive_their_conversion)
{
    start("cpu", 0);
    cpu = device.backend;
    fp4_backend watched = *cpu;
    watched.kernels = (const fp4_kernel *const[]){NULL};
    watched.convert = convert_later;
    watched.finish = finish_conversions;
    watched.release = watch_release;
    device.backend = &watched;
    const fp4_case from_codes = {"from codes", FP4_SHAPES({3, 8, 64}, {5, 8, 64}), .seed = 3};
    conclude(fp4_conformance_run(&test, &from_codes, &err), false);
    cr_expect_eq(early_releases, 0);
}

Test(conformance, small_tier_on_a_gpu)
{
    start("cuda", 6);
    conclude(fp4_conformance_small_tier(&test, &err), true);
}

/* The shapes that GPU MODE's nvfp4_group_gemm, nvfp4_dual_gemm, nvfp4_gemm and amd-mxfp4-mm
 * contests test with. */
static const fp4_shape grouped[][4] = {
    {{96, 128, 256}, {128, 256, 512}},
    {{256, 512, 256}, {72, 384, 256}},
    {{128, 128, 512}, {128, 256, 256}},
    {{80, 384, 256}, {128, 256, 512}, {256, 128, 256}},
    {{64, 128, 512}, {72, 384, 512}, {96, 512, 256}},
    {{64, 768, 512}, {256, 128, 256}, {128, 256, 512}},
    {{128, 256, 768}, {128, 512, 256}, {64, 512, 768}},
    {{128, 128, 512}, {128, 128, 256}, {128, 128, 512}, {128, 128, 256}},
    {{40, 512, 256}, {56, 384, 256}, {384, 256, 256}, {512, 128, 256}},
    {{512, 256, 512}, {384, 256, 768}, {256, 256, 512}, {128, 256, 768}},
};
static const fp4_shape dual[] = {
    {1536, 512, 7168}, {256, 512, 256},   {3072, 1024, 1536}, {7168, 1024, 256}, {7168, 2304, 2048},
    {4608, 384, 7168}, {7168, 384, 2304}, {512, 768, 7168},   {4096, 768, 512},
};
static const fp4_shape plain[] = {
    {128, 256, 256},    {128, 1536, 7168}, {128, 3072, 1536}, {256, 7168, 256}, {256, 7168, 2048},
    {2304, 4608, 7168}, {384, 7168, 2304}, {512, 512, 7168},  {512, 4096, 512}, {512, 1536, 7168},
    {8, 2112, 7168},    {16, 3072, 1536},  {64, 3072, 1536},  {256, 2880, 512},
};

static fp4_status run_shapes(const fp4_shape *shapes, int groups, bool is_dual)
{
    static uint64_t seed;
    fp4_case spec = {.group_count = groups,
                     .shapes = shapes,
                     .dual = is_dual,
                     .output_type = FP4_FP32,
                     .seed = ++seed};
    snprintf(spec.name, sizeof spec.name, "%d of %dx%dx%d", groups, (int)shapes->m, (int)shapes->n,
             (int)shapes->k);
    return fp4_conformance_run(&test, &spec, &err);
}

Test(conformance, contest_shapes_on_a_gpu)
{
    start("cuda", 1);
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < FP4_COUNT(grouped); i++)
        status = run_shapes(grouped[i], 2 + (grouped[i][2].m > 0) + (grouped[i][3].m > 0), false);
    for (int i = 0; !status && i < FP4_COUNT(dual); i++) status = run_shapes(&dual[i], 1, true);
    for (int i = 0; !status && i < FP4_COUNT(plain); i++) status = run_shapes(&plain[i], 1, false);
    conclude(status, false);
}
