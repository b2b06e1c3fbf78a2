/* The kernels' descriptors and layouts, and the model's reading of them, against CUTLASS's. */
#include <bit>

#include "kernels/sm100/descriptors.h"
#include "kernels/sm100/libraries/layout.h"
#include "kernels/sm120/lanes.h"
#include "tests/model/sm100/cutlass_facts.h"
#include "tests/model/sm100/support.h"
#include "tests/model/sm100/tensor_memory.h"
#include "tests/model/sm100/warp_mma.h"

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
    copy_atom(false, 0, cutlass_atom_descriptor(START));
    issue(false, [](int) {
        for (int i = 0; i < 4 * 128; i++) {
            const uint32_t to = cutlass_copied_to(i % 128 / 4, i % 4 * 4, i / 128);
            if (read_column(0, to >> 2 & 0xFFFF, content::scales)[to >> 18] != uint32_t(i % 128))
                fp4_model::fault("word %d is not where CUTLASS has it", i);
        }
    });
}

/* Each cell holds its own address. */
void number_cells()
{
    issue(false, [](int) {
        for (uint32_t c = 0; c < 16; c++)
            for (uint32_t lane = 0; lane < LANES; lane++)
                write_column(0, c, content::sums)[lane] = cell(lane, c, 0);
    });
}

void copy_and_load(const void *)
{
    constexpr uint32_t BAR = FIRST_SHARED, MAILBOX = BAR + 8;
    tensor_alloc(false, MAILBOX, 32);
    if (fp4_model::lane() == 0)
        barrier_init(BAR, 1), copy_numbered_atom(), number_cells(), commit(false, BAR, 1);
    fp4_model::barrier();
    barrier_wait(BAR, 0);
    fence_after_sync();
    float values[8];
    tensor_load(0, values);
    for (int i = 0; i < 8; i++)
        if (std::bit_cast<uint32_t>(values[i]) != cutlass_loaded_from(fp4_model::lane(), i))
            fp4_model::fault("value %d is not the one that CUTLASS expects", i);
    tensor_free(false, 0, 32);
}

} // namespace

Test(cutlass, descriptors)
{
    constexpr uint64_t LEADING_OFFSET = 0x3FFF << 16; /* to a row's second 16 bytes; it has none */
    cr_expect(fp4_sm100_atom_descriptor(START) ==
              (cutlass_atom_descriptor(START) & ~LEADING_OFFSET));
    for (int k = 0; k < FP4_BW_STEP; k += FP4_BW_MMA_K) {
        cr_expect(fp4_sm100_codes_descriptor(START) + k / 32 == cutlass_codes_descriptor(START, k));
        for (const fp4_format format : {FP4_NVFP4, FP4_MXFP4})
            for (const int width : {16, 128, 256})
                cr_expect(fp4_sm100_instruction(format, width == 256, width,
                                                k / fp4_block_size(format) % 4) ==
                          facts(format).instruction(width, k));
    }
}

Test(cutlass, the_swizzle_as_quantizers_write_it_and_as_products_read_it)
{
    for (int row = 0; row < 128; row++)
        for (int byte = 0; byte < 128; byte++) {
            const uint32_t wanted = cutlass_code_address(START, row, byte);
            const uint64_t descriptor = cutlass_codes_descriptor(START, 2 * byte);
            cr_assert(START + fp4_bw_piece_at(row, byte / 16) + byte % 16 == wanted);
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
        fp4_sm100_layout layout = fp4_sm100_lay_out(&problem);
        const fp4_sm100_row_block *row_blocks = layout.inputs.row_blocks;
        for (int row = 0; row < SHAPE.m; row++)
            for (int k = 0; k < SHAPE.k; k += 16) {
                const int64_t at = row_blocks[row / 128].scales - row_blocks[0].scales +
                                   fp4_bw_scale_at(row % 128, k / fp4_block_size(format));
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
            for (int k = 0; k < FP4_BW_STEP; k += 16) {
                const uint32_t first = facts(format).scale_in_tensor_memory(0, k / 64 * 64);
                const scale_place at = place_of_scale(first >> 2, int(first % 4), row,
                                                      k % 64 / fp4_block_size(format));
                cr_assert(cell(at.lane, at.column, at.byte) ==
                          facts(format).scale_in_tensor_memory(row, k));
                cr_assert(facts(format).same_for_tokens(row, k));
            }
}

/* The kernel copies atom a of half h to column 8 a + 4 h. */
Test(cutlass, the_scales_of_256_tokens)
{
    for (const fp4_format format : {FP4_NVFP4, FP4_MXFP4})
        for (int row = 0; row < 256; row++)
            for (int k = 0; k < FP4_BW_STEP; k += 16) {
                const int block = k / fp4_block_size(format);
                const scale_place at = place_of_scale(block / 4 * 8, 0, row, block % 4);
                cr_assert(cell(at.lane, at.column, at.byte) ==
                          facts(format).wide_scale_in_tensor_memory(row, k));
            }
}

Test(cutlass, how_a_pair_shares_its_operands)
{
    for (int row = 0; row < 256; row++)
        cr_assert(cutlass_row_in_pair(false, row / 128, row % 128) == row);
    for (int row = 0; row < 48; row++) {
        const auto [block, own] = place_in_pair(row, 48);
        cr_assert(cutlass_row_in_pair(true, block, own) == row);
    }
}

Test(cutlass, the_lanes_of_sm120s_product_in_the_model)
{
    using namespace fp4_model::sm120;
    using enum cutlass_operand;
    const auto flat = [](element at, int rows) { return at.row + rows * at.column; };
    for (int lane = 0; lane < 32; lane++)
        for (int i = 0; i < 32; i++) {
            cr_assert(flat(in_a(lane, i), 16) == cutlass_sm120_element(a, lane, i));
            cr_assert(flat(in_b(lane, i % 16), 8) == cutlass_sm120_element(b, lane, i % 16));
            cr_assert(flat(in_sums(lane, i % 4), 16) == cutlass_sm120_element(sums, lane, i % 4));
        }
    for (int row = 0; row < 16; row++) {
        cr_assert(cutlass_sm120_element(a_scales, a_scale_lane(row), 0) == row);
        cr_assert(cutlass_sm120_element(b_scales, b_scale_lane(row % 8), 0) == row % 8);
    }
}

/* With no part of the model between them. */
Test(cutlass, the_lanes_of_sm120s_product_in_the_kernel)
{
    using enum cutlass_operand;
    for (int lane = 0; lane < 32; lane++) {
        cr_assert(fp4_sm120_weight_scale_row(lane) == cutlass_sm120_element(a_scales, lane, 0));
        cr_assert(fp4_sm120_token_scale_row(lane) == cutlass_sm120_element(b_scales, lane, 0));
        for (int word = 0; word < 4; word++) {
            const int byte = cutlass_matrix_byte(lane, word), k = byte % 16 * 2;
            const fp4_sm120_piece w = fp4_sm120_weight_piece(byte / 16),
                                  x = fp4_sm120_token_piece(byte / 16);
            cr_assert(w.row + 16 * (32 * w.piece + k) == cutlass_sm120_element(a, lane, 8 * word));
            cr_assert(x.row - word / 2 * 8 + 8 * (32 * x.piece + k) ==
                      cutlass_sm120_element(b, lane, word % 2 * 8));
        }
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
