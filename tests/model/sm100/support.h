/* What the tests of the sm100 model share. */
#ifndef FP4_TESTS_MODEL_SM100_SUPPORT_H
#define FP4_TESTS_MODEL_SM100_SUPPORT_H

#include <criterion/criterion.h>

#include "kernels/sm100/kernels.h"
#include "tests/model/core/conformance.h"
extern "C" {
#include "kernels/device.h"
}

inline fp4_error err;

#define REQUIRE_OK(call) cr_assert((call) == FP4_OK, "%s", err.text)

/* The first device of a back end, or of the model. */
struct open_device : fp4_device {
    explicit open_device(const fp4_backend *of = fp4_backend_table()) : fp4_device{}
    {
        REQUIRE_OK(fp4_device_open(of, 0, 1, this, &err));
    }

    ~open_device() { fp4_device_close(this); }
};

/* A case with its data on a device. */
struct open_case : fp4_case_data {
    open_case(const fp4_device &device, const fp4_case &spec, fp4_format format) : fp4_case_data{}
    {
        REQUIRE_OK(fp4_case_open(this, &device, &spec, &err));
        problem.format = format;
    }

    ~open_case() { fp4_case_close(this); }
};

template <class T>
std::vector<T> download(const fp4_device &device, const void *from, int64_t count)
{
    std::vector<T> copy(count);
    REQUIRE_OK(device.backend->finish(&device, &err));
    REQUIRE_OK(device.backend->download(&device, copy.data(), from, count * sizeof(T), &err));
    return copy;
}

#endif
