/* The kernels' descriptors and layouts, and the model's reading of them, against CUTLASS's. */
#include <bit>

#include "kernels/sm100/descriptors.h"
#include "tests/model/core/runtime.h"
#include "tests/model/sm100/cutlass_facts.h"
#include "tests/model/sm100/support.h"
#include "tests/model/sm100/tensor_memory.h"

using namespace fp4_model::sm100;

namespace
{

constexpr uint32_t START = 5 * 1024;

const cutlass_facts &facts(fp4_format format)
{
    return format == FP4_NVFP4 ? cutlass_nvfp4 : cutlass_mxfp4;
}

constexpr uint32_t cell(uint32_t lane, uint32_t column, uint32_t byte)
{
    return lane << 18 | column << 2 | byte;
}

/* Each word of an atom holds its own number. */
void copy_numbered_atom()
{
    for (uint32_t word = 0; word < 128; word++)
        memcpy(shared(START + 4 * word, 4, fp4_model::access::write, 4), &word, 4);
    copy_atom(0, cutlass_atom_descriptor(START));
    issue([] {
        for (int i = 0; i < 4 * 128; i++) {
            const uint32_t to = cutlass_copied_to(i % 128 / 4, i % 4 * 4, i / 128);
            if (read_column(to >> 2 & 0xFFFF, content::scales)[to >> 18] != uint32_t(i % 128))
                fp4_model::fault("word %d is not where CUTLASS has it", i);
        }
    });
}

/* Each cell holds its own address. */
void number_cells()
{
    issue([] {
        for (uint32_t c = 0; c < 16; c++)
            for (uint32_t lane = 0; lane < LANES; lane++)
                write_column(c, content::sums)[lane] = cell(lane, c, 0);
    });
}

void copy_and_load(const void *)
{
    constexpr uint32_t BAR = FIRST_SHARED, MAILBOX = BAR + 8;
    tensor_alloc(MAILBOX, 32);
    if (fp4_model::lane() == 0)
        barrier_init(BAR, 1), copy_numbered_atom(), number_cells(), commit(BAR);
    fp4_model::barrier();
    barrier_wait(BAR, 0);
    fence_after_sync();
    float values[16];
    tensor_load(0, 16, values);
    for (int i = 0; i < 16; i++)
        if (std::bit_cast<uint32_t>(values[i]) != cutlass_loaded_from(fp4_model::lane(), i))
            fp4_model::fault("value %d is not the one that CUTLASS expects", i);
    tensor_free(0, 32);
}

} // namespace

Test(cutlass, descriptors)
{
    constexpr uint64_t LEADING_OFFSET = 0x3FFF << 16; /* to a row's second 16 bytes; it has none */
    cr_expect(fp4_sm100_atom_descriptor(START) ==
              (cutlass_atom_descriptor(START) & ~LEADING_OFFSET));
    for (int k = 0; k < FP4_SM100_STEP; k += FP4_SM100_MMA_K) {
        cr_expect(fp4_sm100_codes_descriptor(START) + k / 32 == cutlass_codes_descriptor(START, k));
        for (const fp4_format format : {FP4_NVFP4, FP4_MXFP4})
            for (const int width : {16, 128})
                cr_expect(fp4_sm100_instruction(format, width, k / fp4_block_size(format) % 4) ==
                          facts(format).instruction(width, k));
    }
}

Test(cutlass, the_swizzle_as_copies_write_it_and_as_products_read_it)
{
    for (int row = 0; row < 128; row++)
        for (int byte = 0; byte < 128; byte++) {
            const uint32_t wanted = cutlass_code_address(START, row, byte);
            const uint64_t descriptor = cutlass_codes_descriptor(START, 2 * byte);
            cr_assert(swizzled(START + 128 * row + byte) == wanted);
            cr_assert(operand_address(descriptor, row, byte % 32) == wanted);
        }
}

Test(cutlass, scales_in_device_memory)
{
    constexpr fp4_shape SHAPE = {300, 8, 700};
    const fp4_group group = {SHAPE.m, SHAPE.n, SHAPE.k};
    for (const fp4_format format : {FP4_NVFP4, FP4_MXFP4}) {
        const fp4_problem problem = {
            .group_count = 1, .groups = &group, .sides = 1, .weights = {.format = format}};
        fp4_sm100_layout layout = fp4_sm100_lay_out(&problem, FP4_SM100_ROW_MAJOR);
        const fp4_sm100_row_block *row_blocks = layout.inputs.row_blocks;
        for (int row = 0; row < SHAPE.m; row++)
            for (int k = 0; k < SHAPE.k; k += 16) {
                const int64_t at = row_blocks[row / 128].scales - row_blocks[0].scales +
                                   fp4_sm100_scale_at(row % 128, k / fp4_block_size(format));
                cr_assert(at == facts(format).scale_offset(SHAPE.m, 768, row, k));
            }
        fp4_sm100_layout_free(&layout);
    }
}

/* A product is given the address of its first scale. */
Test(cutlass, scales_in_tensor_memory)
{
    for (const fp4_format format : {FP4_NVFP4, FP4_MXFP4})
        for (int row = 0; row < 128; row++)
            for (int k = 0; k < FP4_SM100_STEP; k += 16) {
                const uint32_t first = facts(format).scale_in_tensor_memory(0, k / 64 * 64);
                const scale_place at = place_of_scale(first >> 2, int(first % 4), row,
                                                      k % 64 / fp4_block_size(format));
                cr_assert(cell(at.lane, at.column, at.byte) ==
                          facts(format).scale_in_tensor_memory(row, k));
                cr_assert(facts(format).same_for_tokens(row, k));
            }
}

Test(cutlass, copies_to_tensor_memory_and_loads_from_it)
{
    const std::string fault = fp4_model::run({{1, 1, 1}, {32, 1, 1}, 8192, 32, copy_and_load});
    cr_expect(fault.empty(), "%s", fault.c_str());
}

Test(cutlass, the_conversion_to_e2m1)
{
    for (uint32_t bits = 0; bits < 1 << 16; bits++)
        for (const uint32_t low : {0U, 1U, 0xFFFFU}) {
            const auto value = std::bit_cast<float>(bits << 16 | low);
            if (std::isfinite(value))
                cr_assert(to_e2m1(value) == cutlass_to_e2m1(value), "%a", value);
        }
}
