/* Packs tokens into records for other ranks, and unpacks them. */
#include "kernels/gpu/runtime.h"

namespace
{

constexpr int THREADS = 128, WARPS = THREADS / FP4_WARP;
constexpr int TAIL_THREADS = 8, TAILS = THREADS / TAIL_THREADS; /* for a record, and in a block */

__global__ __launch_bounds__(THREADS) void address(const fp4_sender sender)
{
    const int64_t slot = int64_t{blockIdx.x} * THREADS + threadIdx.x;
    if (slot < sender.experts.rows.count) fp4_address_slot(&sender, slot);
}

/* Where a row goes: `count` places, each `stride` bytes times its index after `first`. */
struct targets {
    uint8_t *first;
    int64_t stride;
    const int32_t *indices; /* -1 for none */
    int count;
};

/* WIDTH threads turn `count` values of From into as many of To, with several loads in flight. */
template <int WIDTH, class To, class From, class Convert>
FP4_DEVICE void move(const targets &to, const uint8_t *from, int64_t count, Convert convert)
{
    constexpr int IN_FLIGHT = sizeof(From) < sizeof(uint2) ? 2 : WIDTH > FP4_WARP ? 4 : 8;
    for (int64_t first = threadIdx.x % WIDTH; first < count; first += int64_t{IN_FLIGHT} * WIDTH) {
        From held[IN_FLIGHT] = {};
#pragma unroll
        for (int64_t i = 0, at = first; i < IN_FLIGHT; i++, at += WIDTH)
            if (at < count) held[i] = reinterpret_cast<const From *>(from)[at];
#pragma unroll
        for (int64_t i = 0, at = first; i < IN_FLIGHT; i++, at += WIDTH) {
            if (at >= count) continue;
            const To value = To(convert(held[i]));
            for (int t = 0; t < to.count; t++)
                if (to.indices[t] >= 0)
                    reinterpret_cast<To *>(to.first + to.indices[t] * to.stride)[at] = value;
        }
    }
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
FP4_DEVICE void move_part(const fp4_record_part &part, bool is_fp8, const targets &to,
                          const uint8_t *from)
{
    constexpr int WIDTH = PACKS ? THREADS : FP4_WARP;
    const int64_t bytes = fp4_per_lane(part.bytes);
    const uintptr_t bits =
        reinterpret_cast<uintptr_t>(part.rows) | uintptr_t(part.stride | bytes << is_fp8);
    const auto same = [](auto value) { return value; };
    if (is_fp8 && bits % sizeof(uint4) == 0) {
        if constexpr (PACKS)
            move<WIDTH, uint2, uint4>(to, from, bytes / 8, [](uint4 x) { return narrow_eight(x); });
        else
            move<WIDTH, uint4, uint2>(to, from, bytes / 8, [](uint2 x) { return widen_eight(x); });
    } else if (is_fp8) {
        if constexpr (PACKS)
            move<WIDTH, uint8_t, fp4_bf16>(to, from, bytes,
                                           [](int x) { return fp4_narrow_fp8(x); });
        else
            move<WIDTH, fp4_bf16, uint8_t>(to, from, bytes, [](int x) { return fp4_widen_fp8(x); });
    } else if (bits % sizeof(uint4) == 0) {
        move<WIDTH, uint4, uint4>(to, from, bytes / 16, same);
    } else {
        move<WIDTH, uint8_t, uint8_t>(to, from, bytes, same);
    }
}

/* Into L2, while the block finds out where the token goes. */
FP4_DEVICE void prefetch_row(const fp4_record_part &part, int64_t token)
{
#ifdef __CUDA_ARCH__
    constexpr int64_t LINE = 128;
    const uint8_t *row = part.rows + token * part.stride;
    if (threadIdx.x * LINE < part.bytes)
        asm volatile("prefetch.global.L2 [%0];" : : "l"(row + threadIdx.x * LINE));
#endif
}

/* A whole block reads a token once, and writes it into each of its records. */
FP4_DEVICE void pack_token(const fp4_records &records, const fp4_sender &sender, int64_t token)
{
    __shared__ int32_t indices[THREADS];
    prefetch_row(records.values, token);
    prefetch_row(records.scales, token);
    for (int first = 0; first < records.top_k; first += THREADS) {
        const int count = int(fp4_min(records.top_k - first, THREADS)), own = int(threadIdx.x);
        if (first > 0) __syncthreads();
        if (own < count) indices[own] = fp4_record_of(&sender, token * records.top_k + first + own);
        __syncthreads();
        const auto send = [&](const fp4_record_part &part, bool is_fp8) {
            move_part<true>(
                part, is_fp8,
                {fp4_per_lane(records.data + part.at), fp4_per_lane(records.size), indices, count},
                part.rows + token * part.stride);
        };
        send(records.values, records.is_fp8);
        send(records.scales, false);
    }
}

/* A few threads write a record's tail, and zeros if the record has no token. */
FP4_DEVICE void finish_record(const fp4_records &records, const fp4_sender &sender, int64_t record)
{
    const int lane = int(threadIdx.x % TAIL_THREADS);
    const fp4_record_origin from = fp4_origin_of(&sender, record);
    auto *words = reinterpret_cast<uint32_t *>(records.data + record * records.size);
    for (int64_t i = lane; from.token < 0 && i < records.tail_at / 4; i += TAIL_THREADS)
        words[i] = 0;
    for (int i = lane; i < records.top_k; i += TAIL_THREADS)
        fp4_pack_slot(&records, &sender, record, from, i);
}

/* Tails only wait for memory, so their blocks are spread evenly among those of the tokens. */
__global__ __launch_bounds__(THREADS) void pack_records(const fp4_records records,
                                                        const fp4_sender sender, int64_t tokens)
{
    for (int rank = int(threadIdx.x); blockIdx.x == 0 && rank < sender.ranks.group_count;
         rank += THREADS)
        if (fp4_overflows(&sender, rank)) fp4_raise(sender.ranks.flags, FP4_FLAG_BAD_ROUTING);
    const int64_t block = blockIdx.x, token = block * tokens / gridDim.x;
    const int64_t record = (block - token) * TAILS + threadIdx.x / TAIL_THREADS;
    if ((block + 1) * tokens >= (token + 1) * gridDim.x)
        pack_token(records, sender, fp4_per_lane(token));
    else if (record < records.count)
        finish_record(records, sender, record);
}

__global__ __launch_bounds__(THREADS) void unpack_records(const fp4_records records, int32_t *ids,
                                                          float *weights)
{
    const int64_t record = int64_t{blockIdx.x} * WARPS + threadIdx.x / FP4_WARP;
    if (record >= records.count) return;
    const auto row = int32_t(record);
    const auto receive = [&](const fp4_record_part &part, bool is_fp8) {
        move_part<false>(part, is_fp8, {part.rows, part.stride, &row, 1},
                         records.data + record * records.size + part.at);
    };
    receive(records.values, records.is_fp8);
    receive(records.scales, false);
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
    const int64_t tokens = sender->experts.rows.count / records->top_k;
    const dim3 blocks = {unsigned(tokens) + blocks_for(records->count, TAILS).x};
    fp4_gpu_launch(queue, "packing tokens for other ranks", pack_records, blocks, THREADS, *records,
                   *sender, tokens);
}

void fp4_gpu_unpack_records(fp4_queue *queue, const fp4_records *records, int32_t *ids,
                            float *weights)
{
    fp4_gpu_launch(queue, "unpacking tokens from other ranks", unpack_records,
                   blocks_for(records->count, WARPS), THREADS, *records, ids, weights);
}
