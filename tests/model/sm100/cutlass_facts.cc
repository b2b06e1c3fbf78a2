#include "tests/model/sm100/cutlass_facts.h"

#include <cute/arch/util.hpp>

/* On the host CuTe has no addresses in shared memory, so pointers here are those numbers. */
namespace cute
{
namespace
{
uint32_t address_as_given(const void *pointer)
{
    return uint32_t(uintptr_t(pointer));
}
} // namespace
} // namespace cute
#define cast_smem_ptr_to_uint address_as_given

#include <cute/tensor.hpp>

#include <cute/atom/copy_traits_sm100.hpp>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm120.hpp>
#include <cutlass/detail/sm100_blockscaled_layout.hpp>

using namespace cute;

namespace
{

template <class Layout>
auto bytes_at(uint32_t start, Layout layout)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return make_tensor(make_smem_ptr(reinterpret_cast<uint8_t *>(uintptr_t{start})), layout);
}

auto codes_at(uint32_t start)
{
    return bytes_at(start,
                    tile_to_shape(UMMA::Layout_K_SW128_Atom<uint8_t>{}, Shape<_128, _128>{}));
}

template <class Scale, int BLOCK>
struct facts_of {
    /* One product's scales are ((row, (k in a block, block)), 1, product). */
    template <bool IS_A = true, int ROWS = 128>
    static auto scales()
    {
        using fragment = UMMA::tmem_sf_frg<Scale, BLOCK, ROWS == 256 ? 2 : 1, IS_A,
                                           UMMA::TmemAllocMode::ScaleFactorDuplicated4by1>;
        return fragment::make(
            Shape<Shape<Int<ROWS>, Shape<Int<BLOCK>, Int<64 / BLOCK>>>, _1, _4>{});
    }

    template <int WIDTH>
    static uint32_t instruction_for(int k)
    {
        const uint32_t address = scales()(_, _, k / 64).data().get();
        return UMMA::make_runtime_instr_desc_block_scaled < cutlass::float_e2m1_t,
               cutlass::float_e2m1_t, float, Scale, WIDTH == 256 ? 256 : 128, WIDTH, UMMA::Major::K,
               UMMA::Major::K > (address, address) >> 32;
    }

    static constexpr cutlass_facts ALL = {
        [](int width, int k) {
            return width == 16    ? instruction_for<16>(k)
                   : width == 128 ? instruction_for<128>(k)
                                  : instruction_for<256>(k);
        },
        [](int rows, int columns, int row, int k) -> int64_t {
            using config = cutlass::detail::Sm1xxBlockScaledConfig<BLOCK>;
            return config::tile_atom_to_shape_SFA(make_shape(rows, 1, columns, 1))(row, k, 0);
        },
        [](int row, int k) -> uint32_t {
            return scales().layout()(make_coord(row, k % 64), 0, k / 64);
        },
        [](int row, int k) -> uint32_t {
            return scales<false, 256>().layout()(make_coord(row, k % 64), 0, k / 64);
        },
        [](int row, int k) {
            using config = cutlass::detail::Sm1xxBlockScaledConfig<BLOCK>;
            const auto shape = make_shape(256, 256, 768, 1);
            const auto place = [&](auto fragment) -> uint32_t {
                return fragment.layout()(make_coord(row, k % 64), 0, 0);
            };
            return config::tile_atom_to_shape_SFB(shape)(128 + row, 256 + k, 0) ==
                       config::tile_atom_to_shape_SFA(shape)(128 + row, 256 + k, 0) &&
                   place(scales<false>()) == place(scales()) &&
                   (row >= 64 || place(scales<false, 64>()) == place(scales()));
        }};
};

} // namespace

const cutlass_facts cutlass_nvfp4 = facts_of<cutlass::float_ue4m3_t, 16>::ALL;
const cutlass_facts cutlass_mxfp4 = facts_of<cutlass::float_ue8m0_t, 32>::ALL;

uint32_t cutlass_code_address(uint32_t start, int row, int byte)
{
    return address_as_given(&codes_at(start)(row, byte));
}

uint64_t cutlass_codes_descriptor(uint32_t start, int k)
{
    const auto part = local_tile(codes_at(start), Shape<_128, _32>{}, make_coord(0, k / 64));
    return UMMA::make_umma_desc<UMMA::Major::K>(part);
}

uint64_t cutlass_atom_descriptor(uint32_t start)
{
    return UMMA::make_umma_desc<UMMA::Major::K>(
        bytes_at(start, Layout<Shape<_32, _16>, Stride<_16, _1>>{}));
}

uint32_t cutlass_copied_to(int row, int byte, int quarter)
{
    return Copy_Traits<SM100_UTCCP_4x32dp128bit_1cta>::ValID{}(row, 8 * byte, quarter) / 8;
}

uint32_t cutlass_loaded_from(int thread, int value)
{
    using traits = Copy_Traits<SM100_TMEM_LOAD_16dp256b2x>;
    return traits::ValID{}(traits::DstLayout{}(thread, 32 * value)) / 8;
}

int cutlass_row_in_pair(bool of_b, int block, int row)
{
    using code = cutlass::float_e2m1_t;
    using traits = MMA_Traits<SM100_MMA_MXF4_2x1SM_SS<code, code, float, cutlass::float_ue4m3_t,
                                                      256, 48, 16, UMMA::Major::K, UMMA::Major::K>>;
    return of_b ? traits::BLayout{}(block, row) : traits::ALayout{}(block, row);
}

int cutlass_sm120_element(cutlass_operand operand, int lane, int i)
{
    using code = cutlass::float_e2m1_t;
    using traits = MMA_Traits<
        SM120::BLOCKSCALED::SM120_16x8x64_TN_VS<code, code, float, cutlass::float_ue4m3_t, 16>>;
    const int all[] = {traits::ALayout{}(lane, i), traits::BLayout{}(lane, i),
                       traits::SFALayout{}(lane, i), traits::SFBLayout{}(lane, i),
                       traits::CLayout{}(lane, i)};
    return all[int(operand)];
}

int cutlass_matrix_byte(int lane, int i)
{
    return Copy_Traits<SM75_U32x4_LDSM_N>::DstLayout{}(lane, 32 * i) / 8;
}

uint32_t cutlass_to_e2m1(float value)
{
    return cutlass::float_e2m1_t(value).raw() & 15;
}
