/* Reduces the parts of a tile that was cut along K. No block waits for another: each leaves its
 * sums in global memory, and the last to arrive adds them all, in the order of the parts. The two
 * warpgroups of a block do this apart, each for its own rows. */
#ifndef FP4_KERNELS_SM90_SPLIT_K_H
#define FP4_KERNELS_SM90_SPLIT_K_H

#include "kernels/sm90/mainloop.h"

/* Calls visit(four sums, their place in a slot) for 8-token columns FIRST to FIRST + COUNT - 1. */
template <int FIRST, int COUNT, class Sums, class Visit>
FP4_DEVICE void fp4_for_each_vector(Sums &sums, Visit visit)
{
#pragma unroll
    for (int i = FIRST; i < FIRST + COUNT; i++)
#pragma unroll
        for (int p = 0; p < Sums::PANELS; p++)
            visit(&sums.panel[p][4 * i], (i * Sums::PANELS + p) * FP4_SM90_CONSUMERS, 8 * i);
}

template <class Sums>
FP4_DEVICE void fp4_store_partial(Sums &sums, int width, float4 *slot)
{
    fp4_for_each_vector<0, Sums::WIDEST / 8>(sums, [&](float *v, int at, int token) {
        if (token < width) fp4_store_to_l2(slot + at, make_float4(v[0], v[1], v[2], v[3]));
    });
}

/* Adds every part but `skip`. Many loads are in flight at once: those of several parts for the
 * first tokens, where tiles are cut finest, and those of many tokens further on. */
template <int FIRST, int COUNT, int AT_ONCE, class Sums>
FP4_DEVICE void fp4_add_parts(Sums &sums, int width, const float4 *slots, int slot_vectors,
                              int parts, int skip)
{
    constexpr int VECTORS = COUNT * Sums::PANELS;
    if (8 * FIRST >= width) return;
#pragma unroll 1
    for (int first = 0; first < parts - (skip >= 0); first += AT_ONCE) {
        float4 loaded[AT_ONCE][VECTORS];
#pragma unroll
        for (int j = 0; j < AT_ONCE; j++) {
            const int part = first + j + (skip >= 0 && first + j >= skip);
            const float4 *slot = slots + part * slot_vectors;
            int n = 0;
            fp4_for_each_vector<FIRST, COUNT>(sums, [&](float *, int at, int token) {
                const bool there = part < parts && token < width;
                loaded[j][n++] = there ? fp4_load_from_l2(slot + at) : float4{};
            });
        }
#pragma unroll
        for (int j = 0; j < AT_ONCE; j++) {
            int n = 0;
            fp4_for_each_vector<FIRST, COUNT>(sums, [&](float *v, int, int) {
                const float4 part = loaded[j][n++];
                v[0] += part.x, v[1] += part.y, v[2] += part.z, v[3] += part.w;
            });
        }
    }
}

template <int FIRST = 0, class Sums>
FP4_DEVICE void fp4_add_all_parts(Sums &sums, int width, const float4 *slots, int slot_vectors,
                                  int parts, int skip)
{
    constexpr int IN_FLIGHT = Sums::PANELS == 2 ? 12 : 16; /* what the spare registers hold */
    constexpr int MOST = FIRST < 4 ? 4 / Sums::PANELS : IN_FLIGHT / Sums::PANELS;
    constexpr int LEFT = Sums::WIDEST / 8 - FIRST, COUNT = LEFT < MOST ? LEFT : MOST;
    if constexpr (COUNT > 0) {
        fp4_add_parts<FIRST, COUNT, (FIRST < 4 ? IN_FLIGHT / 4 : 1)>(sums, width, slots,
                                                                     slot_vectors, parts, skip);
        fp4_add_all_parts<FIRST + COUNT>(sums, width, slots, slot_vectors, parts, skip);
    }
}

/* True if `sums` now holds the whole tile's, and this warpgroup is to store them. */
template <class Sums>
FP4_DEVICE bool fp4_reduce_partials(const fp4_sm90_arguments &args, const fp4_sm90_task &task,
                                    int thread, Sums &sums)
{
    const int warpgroup = thread / 128, part = fp4_uniform(task.part);
    const int parts = fp4_uniform(task.parts), width = fp4_uniform(task.token_count);
    const bool leader = thread % 128 == 0;
    uint32_t *counter = args.counters + 1 + 2 * task.first_slot + warpgroup;
    float4 *slots = args.partial_sums + int64_t{task.first_slot} * args.slot_vectors + thread;
    /* The first addition commutes, so the first two parts can each start from registers. */
    const bool from_registers = part < 2;

    bool last = from_registers && fp4_uniform(task.comes_last) &&
                fp4_warpgroup_any(warpgroup, leader && int(fp4_counter_read(counter)) == parts - 1);
    if (!last) {
        fp4_store_partial(sums, width, slots + part * args.slot_vectors);
        fp4_warpgroup_sync(warpgroup);
        last = fp4_warpgroup_any(warpgroup, leader && int(fp4_counter_raise(counter)) == parts - 1);
    }
    if (!last) return false;
    if (leader) *counter = 0; /* for the next launch */
#pragma unroll
    for (int i = 0; i < Sums::PANELS * Sums::WIDEST / 2; i++)
        fp4_set_if(!from_registers, sums.panel[i / (Sums::WIDEST / 2)][i % (Sums::WIDEST / 2)], 0);
    fp4_add_all_parts(sums, width, slots, args.slot_vectors, parts, from_registers ? part : -1);
    return true;
}

#endif
