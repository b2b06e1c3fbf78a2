/* What the stand-in runtime has for HIP alone. */
#ifndef FP4_TESTS_MODEL_CORE_HIP_RUNTIME_H
#define FP4_TESTS_MODEL_CORE_HIP_RUNTIME_H

#include "tests/model/core/runtime.h"
#include "tests/model/gfx950/builtins.h"

using hipDeviceProp_t = fp4_model::properties;
using hipUUID = fp4_model::uuid;

[[nodiscard]] hipError_t hipDeviceGetUuid(hipUUID *uuid, int index);
[[nodiscard]] hipError_t hipDeviceGetPCIBusId(char *text, int size, int index);

template <class T> // NOLINTNEXTLINE(bugprone-reserved-identifier)
T __shfl_xor(T value, int mask, int width)
{
    return fp4_model::shuffle(value, fp4_model::lane() ^ mask, width);
}

#endif
