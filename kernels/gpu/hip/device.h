/* What only the hip back end needs to know of a device, and of ROCm. */
#ifndef FP4_KERNELS_GPU_HIP_DEVICE_H
#define FP4_KERNELS_GPU_HIP_DEVICE_H

#include "kernels/gpu/runtime.h"

/* As ROCR_VISIBLE_DEVICES takes it. A device that has none gets its PCI address in its place. */
void fp4_hip_write_uuid(int index, const hipDeviceProp_t &properties, char text[48]);

/* Whether the module was compiled for each of that many devices; if not, *why says so. */
bool fp4_hip_has_code_for(int count, fp4_error *why);

/* Completes what both vendors' runtimes say alike. */
void fp4_hip_describe(const hipDeviceProp_t &properties, fp4_device *device);

/* One of ROCm's libraries, from the library path or from beside the runtime; or null. */
void *fp4_hip_open_library(const char *name);

#endif
