/* The node that the stand-in HIP runtime pretends to be: four GPUs of one kind.
 *
 *   MODEL_TARGET           gfx950, unless it says gfx942, gfx90a or gfx908
 *   MODEL_PARTITION        the one of each GPU that is visible; 0 if unset
 *   ROCR_VISIBLE_DEVICES   numbers or UUIDs, with commas between them */
#ifndef FP4_TESTS_MODEL_GFX950_NODE_H
#define FP4_TESTS_MODEL_GFX950_NODE_H

#include <hip/hip_runtime.h>

namespace fp4_model
{

hardware amd_node(const char *target);

} // namespace fp4_model

#endif
