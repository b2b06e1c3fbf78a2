/* What the sm100 kernels ask of the driver. tests/model/sm100/ has a host twin of each call. */
#ifndef FP4_KERNELS_SM100_LAUNCH_H
#define FP4_KERNELS_SM100_LAUNCH_H

#include <cudaTypedefs.h>

#include "kernels/sm100/layout.h"
#include "kernels/sm100/ptx.h"

/* Loads a kernel, and lets it have all of shared memory. */
template <class Kernel>
void fp4_sm100_preload(fp4_queue *queue, Kernel kernel)
{
    fp4_gpu_check(queue,
                  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       FP4_SM100_SHARED_BYTES),
                  "loading a kernel");
}

/* Device memory as lines of 128 bytes, copied `box_lines` at a time with the 128-byte swizzle. The
 * driver's function is looked up, since a login node has no driver to link with. */
inline fp4_tensor_map fp4_sm100_map_lines(fp4_queue *queue, void *memory, int64_t lines,
                                          int box_lines)
{
    const char *doing = "making a tensor map";
    const cuuint64_t sizes[] = {FP4_SM100_LINE_BYTES, cuuint64_t(lines)};
    const cuuint64_t pitch = FP4_SM100_LINE_BYTES;
    const cuuint32_t box[] = {FP4_SM100_LINE_BYTES, cuuint32_t(box_lines)}, every[] = {1, 1};
    fp4_tensor_map map = {};
    void *found = nullptr;
    fp4_gpu_check(queue,
                  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000,
                                                   cudaEnableDefault),
                  doing);
    const auto encode = reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(found);
    if (!encode || encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, memory, sizes, &pitch, box, every,
                          CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                          CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE))
        fp4_gpu_check(queue, cudaErrorInvalidValue, doing);
    return map;
}

#endif
