/* Tensor memory, as the tensor cores' queue sees it. */
#ifndef FP4_TESTS_MODEL_SM100_TENSOR_MEMORY_H
#define FP4_TESTS_MODEL_SM100_TENSOR_MEMORY_H

#include "tests/model/sm100/machine.h"

namespace fp4_model::sm100
{

enum class content : uint8_t { nothing, scales, sums };

using column = std::array<uint32_t, LANES>;

/* Runs `work` on the tensor cores, which keep the order of issue. The specification promises less
 * than that, but CUTLASS too overwrites scales that an earlier product may not yet have read.
 * It is called with the rank of the issuing block, and then, if `paired`, with that of its peer. */
void issue(bool paired, std::function<void(int block)> work);

/* For issued work. These fault unless the column is allocated, holds what the reader expects, and
 * every load of what a writer replaces was ordered before the work's issue. */
const column &read_column(int block, uint32_t address, content expected);
column &write_column(int block, uint32_t address, content written);

} // namespace fp4_model::sm100

#endif
