#include "runner/measure/timing.h"

#include <stdlib.h>

#include "kernels/device.h"
#include "quant/alloc.h"

enum {
    CACHES_TO_ROTATE = 3, /* caches do not evict strictly by age, so once round is too little */
    MOST_COPIES = 1024,
    SHARE_FOR_COPIES = 4, /* of the memory, for those that are needed since few groups have rows */
    LEAST_TURNS = 8,      /* launches in a sample, which share the cost of starting and timing it */
    COPY_ALIGNMENT = 4096,
    BRIEF_WARMUP = 2,
    BRIEF_REPEATS = 9,
};

static int ascending(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double percentile(const double *sorted, int count, double share)
{
    const double place = share * (count - 1);
    const int below = (int)place, above = (int)fp4_min(below + 1, count - 1);
    return sorted[below] + (place - below) * (sorted[above] - sorted[below]);
}

fp4_summary fp4_summarize(const double *samples, int count)
{
    double *sorted = memcpy(fp4_calloc(count, sizeof *sorted), samples, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, ascending);
    const fp4_summary summary = {.median = percentile(sorted, count, 0.5),
                                 .p5 = percentile(sorted, count, 0.05),
                                 .p95 = percentile(sorted, count, 0.95)};
    free(sorted);
    return summary;
}

fp4_status fp4_sample(fp4_queue *queue, fp4_timed work, const fp4_timing *timing,
                      double *samples_us, fp4_error *err)
{
    work.turns = timing->repeats == 0 || fp4_device_is_host(queue->device)
                     ? 1
                     : (int)fp4_round_up(LEAST_TURNS, work.turns);
    work.warmup = timing->warmup;
    work.sustained = timing->sustained;
    work.repeats = fp4_sample_count(timing);
    return queue->device->backend->time(queue, &work, samples_us, err);
}

fp4_timing fp4_brief_timing(const fp4_timing *timing)
{
    return (fp4_timing){.warmup = (int)fp4_min(timing->warmup, BRIEF_WARMUP),
                        .repeats = (int)fp4_min(timing->repeats, BRIEF_REPEATS),
                        .cold = timing->cold};
}

fp4_status fp4_time_briefly(fp4_queue *queue, fp4_timed work, const fp4_timing *timing, double *us,
                            fp4_error *err)
{
    const fp4_timing brief = fp4_brief_timing(timing);
    double samples[BRIEF_REPEATS];
    const fp4_status status = fp4_sample(queue, work, &brief, samples, err);
    if (!status) *us += fp4_summarize(samples, fp4_sample_count(&brief)).median;
    return status;
}

static int64_t true_k(const fp4_problem *problem, const fp4_group *group)
{
    return fp4_extent_of(&problem->inputs, group->input).k;
}

double fp4_gemm_flops(const fp4_gemm *gemm)
{
    const fp4_problem *problem = &gemm->problem;
    double flops = 0;
    for (const fp4_group *group = problem->groups; group < problem->groups + problem->group_count;
         group++)
        flops += 2.0 * problem->sides * (double)group->m * (double)group->n *
                 (double)true_k(problem, group);
    return flops;
}

static double row_bytes(const fp4_operand *operand, int64_t k)
{
    const int64_t blocks = fp4_row_blocks(operand->format, k);
    if (fp4_rule_is_fp4(operand->rule))
        return (double)(fp4_code_bytes(operand->format, blocks) + blocks);
    return (double)k * (operand->rule == FP4_RULE_NONE ? 2 : 1);
}

double fp4_gemm_bytes(const fp4_gemm *gemm)
{
    const fp4_problem *problem = &gemm->problem;
    double bytes = (double)fp4_output_bytes(problem);
    for (const fp4_group *group = problem->groups; group < problem->groups + problem->group_count;
         group++) {
        const int64_t k = true_k(problem, group), n = group->m > 0 ? problem->sides * group->n : 0;
        bytes += (double)group->m * row_bytes(&problem->inputs, k) +
                 (double)n * row_bytes(&problem->weights, k);
    }
    return bytes;
}

/* Unquantized weights are read where the caller has them, and have no copies. */
static int64_t weight_bytes(const fp4_gemm *gemm)
{
    const fp4_operand *weights = &gemm->problem.weights;
    if (gemm->kernel->pack_weights) return gemm->plan.weight_bytes;
    return weights->converted ? fp4_converted_bytes(weights) : 0;
}

/* A run reads only the weights of groups that have rows. A baseline holds no others. */
static double touched_share(const fp4_gemm *gemm)
{
    const fp4_problem *problem = &gemm->problem;
    double all = 1, touched = 1;
    for (const fp4_group *group = problem->groups; group < problem->groups + problem->group_count;
         group++) {
        all += (double)group->n * (double)group->k;
        touched += group->m > 0 ? (double)group->n * (double)group->k : 0;
    }
    return gemm->kernel->epsilon > 0 ? touched / all : 1;
}

static int copies_needed(const fp4_gemm_run *runs, int count, const fp4_timing *timing)
{
    const fp4_device *device = runs->call.queue->device;
    const double enough = CACHES_TO_ROTATE * (double)device->cache_bytes;
    double held = 0, touched = 0, written = 0;
    for (const fp4_gemm_run *run = runs; run < runs + count; run++) {
        if (weight_bytes(run->gemm) == 0) return 1;
        const double bytes = (double)fp4_round_up(weight_bytes(run->gemm) + 1, COPY_ALIGNMENT);
        held += bytes;
        touched += bytes * touched_share(run->gemm);
        written += (double)fp4_output_bytes(&run->gemm->problem);
    }
    if (!timing->cold || timing->repeats == 0 || written >= enough) return 1;
    const double room =
        fmax((double)device->memory_bytes / SHARE_FOR_COPIES / held, ceil(enough / held));
    return (int)fmin(fmin(ceil(enough / touched), room), MOST_COPIES);
}

fp4_status fp4_copy_weights(const fp4_gemm_run *runs, int count, const fp4_timing *timing,
                            fp4_pool *pool, fp4_copies *copies, fp4_error *err)
{
    fp4_queue *queue = runs->call.queue;
    const int needed = copies_needed(runs, count, timing);
    for (int i = 0; i < count; i++) {
        const fp4_gemm *gemm = runs[i].gemm;
        const int64_t bytes = weight_bytes(gemm), stride = fp4_round_up(bytes + 1, COPY_ALIGNMENT);
        copies[i] = (fp4_copies){runs[i].call.weights, 0, 1};
        if (needed <= 1) continue;
        copies[i] = (fp4_copies){fp4_pool_take(pool, needed * stride), stride, needed};
        for (int turn = 0; copies[i].first && turn < needed; turn++) {
            uint8_t *copy = fp4_copy_for(&copies[i], turn);
            if (gemm->kernel->pack_weights)
                fp4_gemm_pack_weights(gemm, queue, copy);
            else
                queue->device->backend->copy(queue, copy, runs[i].call.weights, bytes);
        }
    }
    const fp4_status status = queue->device->backend->finish(queue, err);
    return status ? status : fp4_pool_check(pool, err);
}
