#include "kernels/sm90/cost.h"

/* A fixed part, and a part for each token. */
typedef struct {
    double fixed, each;
} line;

/* A stage is bound by one warpgroup's decoding and waiting, or by the tensor cores. */
typedef struct {
    line latency;
    double tensor;
} stage_cost;

/* Fitted to fp4run-calibrate's times on an H100 SXM. Pairs are for short and for tall tiles. */
static const struct {
    stage_cost stages[3][2];
    line store, partial, reduce;
    double launch[2];
    double crowding; /* the share that full load adds */
    double bytes_per_ns;
} model = {
    .stages = {[FP4_SM90_FP16] = {{{236, 1.72}, 3.76}, {{211, 2.00}, 3.90}},
               [FP4_SM90_BF16] = {{{246, 1.72}, 3.76}, {{221, 2.00}, 3.90}},
               [FP4_SM90_FP8] = {{{306, 1.95}, 4.18}, {{305, 2.63}, 5.00}}},
    .store = {440, 9.2},
    .partial = {1100, 6.0},
    .reduce = {300, 7.5},
    .launch = {2200, 2600},
    .crowding = 0.29,
    .bytes_per_ns = 2800,
};

/* The larger of two bounds, and more where they are close, since they never overlap perfectly. */
static double soft_max(double a, double b)
{
    a *= a, b *= b;
    a *= a, b *= b;
    return sqrt(sqrt(sqrt(a * a + b * b)));
}

double fp4_sm90_stage_ns(fp4_sm90_path path, bool tall, int width)
{
    const stage_cost *cost = &model.stages[path][tall];
    return soft_max(cost->latency.fixed + cost->latency.each * width, cost->tensor * width);
}

double fp4_sm90_fetch_ns(const fp4_sm90_work *work)
{
    const int bytes = 2 * FP4_SM90_UNIT_BYTES(work->path);
    return bytes * work->blocks / model.bytes_per_ns / (1 + model.crowding);
}

double fp4_sm90_store_ns(bool tall, int width)
{
    return (model.store.fixed + model.store.each * width) * (1 + tall);
}

double fp4_sm90_partial_ns(bool tall, int width)
{
    return model.partial.fixed + model.partial.each * (width << tall);
}

double fp4_sm90_reduce_ns(bool tall, int width, int others)
{
    return model.reduce.fixed + model.reduce.each * (width << tall) * others;
}

double fp4_sm90_memory_ns(const fp4_sm90_work *work, const fp4_group *group)
{
    const double n_blocks = group->m > 0 ? fp4_sm90_n_blocks(group->n, work->sides) : 0;
    const int unit_bytes = FP4_SM90_UNIT_BYTES(work->path);
    const double k_block_bytes = n_blocks * unit_bytes + (double)group->m * FP4_SM90_LINE_BYTES;
    return (k_block_bytes * fp4_sm90_k_blocks(work->path, group->k) +
            2 * (double)group->m * (double)group->n) /
           model.bytes_per_ns;
}

double fp4_sm90_launch_ns(bool tall, double longest, double mean, double memory_ns)
{
    return model.launch[tall] + soft_max(longest + model.crowding * mean, memory_ns);
}
