/* What the tests of the sm100 model share. */
#ifndef FP4_TESTS_MODEL_SM100_SUPPORT_H
#define FP4_TESTS_MODEL_SM100_SUPPORT_H

#include <criterion/criterion.h>

#include "kernels/sm100/kernels.h"
#include "kernels/sm120/kernels.h"
#include "tests/model/core/conformance.h"
#include "tests/model/sm100/chips.h"
extern "C" {
#include "kernels/check/instance.h"
#include "kernels/device.h"
}

inline fp4_error err;

#define REQUIRE_OK(call) cr_assert((call) == FP4_OK, "%s", err.text)

/* One block goes round all of its rings several times. */
constexpr fp4_shape LONG_RUN[] = {{20, 1100, 1500}, {9, 140, 300}};
inline const fp4_case long_run = {
    .name = "a long run", .group_count = 2, .shapes = LONG_RUN, .output_type = FP4_FP32};

/* Variants of our kernels: 16 tokens wide, and the last with 256. */
constexpr int SINGLE = 0, SPLIT = 6, SPLIT_PAIR = 12, PAIR = 18, TWO_PAIRS = 28, LAST_VARIANT = 37;

/* The row, with one variant in place of its own choice. */
template <const fp4_kernel &ROW>
const fp4_kernel *with_variant(int variant)
{
    static int wanted;
    static fp4_kernel row;
    wanted = variant;
    row = ROW;
    row.plan = [](fp4_queue *queue, const fp4_problem *problem, fp4_plan *plan) {
        plan->variant = wanted;
        ROW.plan(queue, problem, plan);
    };
    return &row;
}

/* The first device of a back end, or of the model. */
struct open_device : fp4_device {
    fp4_queue queue;

    explicit open_device(const fp4_backend *of = fp4_backend_table()) : fp4_device{}
    {
        REQUIRE_OK(fp4_device_open(of, 0, 1, this, &err));
        queue = fp4_device_queue(this);
    }

    ~open_device() { fp4_device_close(this); }
};

/* A case with its data on a device, under one recipe. */
struct open_case : fp4_case_data {
    fp4_quantized_case quantized;

    open_case(open_device &device, const fp4_case &own, fp4_rule rule) : fp4_case_data{}
    {
        REQUIRE_OK(fp4_case_open(this, &device, &own, &err));
        REQUIRE_OK(fp4_quantized_case_open(&quantized, &device.queue, this, rule, rule, &err));
    }

    ~open_case()
    {
        fp4_quantized_case_close(&quantized);
        fp4_case_close(this);
    }
};

/* That on one kernel, with room for its output. */
struct open_instance : fp4_instance {
    open_instance(open_device &device, open_case &data, const fp4_kernel &row) : fp4_instance{}
    {
        REQUIRE_OK(
            fp4_instance_open(this, &device.queue, &data.quantized, &row, FP4_BEST_VARIANT, &err));
        args.output = fp4_pool_take(&gemm.pool, fp4_output_bytes(&gemm.problem));
    }

    void run() const
    {
        char tiling[48];
        REQUIRE_OK(fp4_instance_run(this, tiling, &err));
    }

    ~open_instance() { fp4_instance_close(this); }
};

template <class T>
std::vector<T> download(open_device &device, const void *from, int64_t count)
{
    std::vector<T> copy(count);
    REQUIRE_OK(device.backend->finish(&device.queue, &err));
    REQUIRE_OK(device.backend->download(&device, copy.data(), from, count * sizeof(T), &err));
    return copy;
}

#endif
