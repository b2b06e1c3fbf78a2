/* Packs tokens into records for other ranks, and unpacks them. A warp takes one record. */
#include "kernels/gpu/runtime.h"

namespace
{

constexpr int THREADS = 128, WARPS = THREADS / FP4_WARP;

__global__ __launch_bounds__(THREADS) void address(const fp4_sender sender)
{
    const int64_t slot = int64_t{blockIdx.x} * THREADS + threadIdx.x;
    if (slot < sender.experts.rows.count) fp4_address_slot(&sender, slot);
}

/* Calls store(i, load(i)) for this lane's share of `count`, with several loads in flight. */
template <int IN_FLIGHT, class Load, class Store>
FP4_DEVICE void stream(int64_t count, Load load, Store store)
{
    for (int64_t first = threadIdx.x % FP4_WARP; first < count; first += IN_FLIGHT * FP4_WARP) {
        decltype(load(0)) held[IN_FLIGHT] = {};
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (first + i * FP4_WARP < count) held[i] = load(first + i * FP4_WARP);
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (first + i * FP4_WARP < count) store(first + i * FP4_WARP, held[i]);
    }
}

/* `count` values of From become as many of To. Without `from`, they are zeros. */
template <class To, class From, class Convert>
FP4_DEVICE void move(uint8_t *to, const uint8_t *from, int64_t count, Convert convert)
{
    stream<sizeof(From) < sizeof(uint2) ? 2 : 8>(
        count, [=](int64_t i) { return from ? reinterpret_cast<const From *>(from)[i] : From{}; },
        [=](int64_t i, From value) { reinterpret_cast<To *>(to)[i] = To(convert(value)); });
}

FP4_DEVICE uint32_t narrow_four(uint32_t a, uint32_t b)
{
    return fp4_narrow_fp8(a & 0xFFFF) | fp4_narrow_fp8(a >> 16) << 8 |
           fp4_narrow_fp8(b & 0xFFFF) << 16 | fp4_narrow_fp8(b >> 16) << 24;
}

FP4_DEVICE uint32_t widen_two(uint32_t bytes)
{
    return fp4_widen_fp8(bytes & 0xFF) | fp4_widen_fp8(bytes >> 8 & 0xFF) << 16;
}

FP4_DEVICE uint2 narrow_eight(uint4 x)
{
    return make_uint2(narrow_four(x.x, x.y), narrow_four(x.z, x.w));
}

FP4_DEVICE uint4 widen_eight(uint2 x)
{
    return make_uint4(widen_two(x.x), widen_two(x.x >> 16), widen_two(x.y), widen_two(x.y >> 16));
}

/* A record's parts are aligned, so the matrix's row decides how wide the loads can be. */
template <bool PACKS>
FP4_DEVICE void move_part(const fp4_record_part &part, bool is_fp8, int64_t token, uint8_t *record)
{
    uint8_t *row = token < 0 ? nullptr : part.rows + token * part.stride;
    uint8_t *to = PACKS ? record + part.at : row;
    const uint8_t *from = PACKS ? row : record + part.at;
    const uintptr_t bits = reinterpret_cast<uintptr_t>(row) | uintptr_t(part.bytes) << is_fp8;
    const auto same = [](auto value) { return value; };
    if (is_fp8 && bits % sizeof(uint4) == 0) {
        if constexpr (PACKS)
            move<uint2, uint4>(to, from, part.bytes / 8, [](uint4 x) { return narrow_eight(x); });
        else
            move<uint4, uint2>(to, from, part.bytes / 8, [](uint2 x) { return widen_eight(x); });
    } else if (is_fp8) {
        if constexpr (PACKS)
            move<uint8_t, fp4_bf16>(to, from, part.bytes, [](int x) { return fp4_narrow_fp8(x); });
        else
            move<fp4_bf16, uint8_t>(to, from, part.bytes, [](int x) { return fp4_widen_fp8(x); });
    } else if (bits % sizeof(uint4) == 0) {
        move<uint4, uint4>(to, from, part.bytes / 16, same);
    } else {
        move<uint8_t, uint8_t>(to, from, part.bytes, same);
    }
}

FP4_DEVICE int64_t own_record()
{
    return int64_t{blockIdx.x} * WARPS + threadIdx.x / FP4_WARP;
}

__global__ __launch_bounds__(THREADS) void pack_records(const fp4_records records,
                                                        const fp4_sender sender)
{
    for (int rank = int(threadIdx.x); blockIdx.x == 0 && rank < sender.ranks.group_count;
         rank += THREADS)
        if (fp4_overflows(&sender, rank)) fp4_raise(sender.ranks.flags, FP4_FLAG_BAD_ROUTING);
    const int64_t record = own_record();
    if (record >= records.count) return;
    const fp4_record_origin from = fp4_origin_of(&sender, record);
    uint8_t *to = records.data + record * records.size;
    move_part<true>(records.values, records.is_fp8, from.token, to);
    move_part<true>(records.scales, false, from.token, to);
    for (int i = int(threadIdx.x % FP4_WARP); i < records.top_k; i += FP4_WARP)
        fp4_pack_slot(&records, &sender, record, from, i);
}

__global__ __launch_bounds__(THREADS) void unpack_records(const fp4_records records, int32_t *ids,
                                                          float *weights)
{
    const int64_t record = own_record();
    if (record >= records.count) return;
    uint8_t *from = records.data + record * records.size;
    move_part<false>(records.values, records.is_fp8, record, from);
    move_part<false>(records.scales, false, record, from);
    for (int i = int(threadIdx.x % FP4_WARP); i < records.top_k; i += FP4_WARP)
        fp4_unpack_slot(&records, ids, weights, record, i);
}

dim3 blocks_for(int64_t items, int each)
{
    return {unsigned(fp4_max(fp4_ceil_div(items, each), 1))};
}

} // namespace

void fp4_gpu_preload_records(fp4_queue *queue)
{
    fp4_gpu_preload(queue, address);
    fp4_gpu_preload(queue, pack_records);
    fp4_gpu_preload(queue, unpack_records);
}

void fp4_gpu_address(fp4_queue *queue, const fp4_sender *sender)
{
    fp4_gpu_launch(queue, "finding the tokens' ranks", address,
                   blocks_for(sender->experts.rows.count, THREADS), THREADS, *sender);
}

void fp4_gpu_pack_records(fp4_queue *queue, const fp4_records *records, const fp4_sender *sender)
{
    fp4_gpu_launch(queue, "packing tokens for other ranks", pack_records,
                   blocks_for(records->count, WARPS), THREADS, *records, *sender);
}

void fp4_gpu_unpack_records(fp4_queue *queue, const fp4_records *records, int32_t *ids,
                            float *weights)
{
    fp4_gpu_launch(queue, "unpacking tokens from other ranks", unpack_records,
                   blocks_for(records->count, WARPS), THREADS, *records, ids, weights);
}
