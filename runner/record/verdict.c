#include "runner/record/result_file.h"

#include <inttypes.h>
#include <stdarg.h>

#include "runner/measure/timing.h"

FP4_PRINTF(3, 4)
static bool set_verdict(fp4_result_row *row, const char *verdict, const char *format, ...)
{
    char reason[sizeof row->verdict_reason];
    va_list args;
    va_start(args, format);
    vsnprintf(reason, sizeof reason, format, args);
    va_end(args);
    FP4_SET_TEXT(row->verdict, verdict);
    FP4_SET_TEXT(row->verdict_reason, reason);
    return true;
}

/* Checksums are compared only among devices of one kind, since others add in a different order. A
 * replica is wrong unless a strict majority of those share its checksum. */
static bool is_wrong(fp4_result_row *row, const fp4_result_row *rows, int count)
{
    int peers = 0, agreeing = 0;
    for (const fp4_result_row *other = rows; other < rows + count; other++) {
        if (!fp4_row_is(other, FP4_DONE) || strcmp(other->device, row->device) != 0) continue;
        peers++;
        agreeing += strcmp(other->checksum, row->checksum) == 0;
    }
    if (row->unequal_repeats > 0)
        return set_verdict(row, "wrong", "its output changed between repeats, %s",
                           fp4_format_count(row->unequal_repeats, "time").text);
    return 2 * agreeing <= peers &&
           set_verdict(row, "wrong", "its checksum differs from that of %d of the other %s",
                       peers - agreeing, fp4_format_count(peers - 1, "replica").text);
}

static bool is_slow(const fp4_accept_rules *rules, fp4_result_row *row, double median_us)
{
    const double speed = median_us / row->gemm_us;
    if (speed < rules->min_speed)
        return set_verdict(row, "slow", "it runs at %.2f of the median's speed; min_speed is %g",
                           speed, rules->min_speed);
    return row->tflops < rules->min_tflops &&
           set_verdict(row, "slow", "it runs at %.4g TFLOP/s; min_tflops is %g", row->tflops,
                       rules->min_tflops);
}

static bool is_hot(const fp4_accept_rules *rules, fp4_result_row *row)
{
    if (rules->max_temperature == 0 || row->temperature_c <= rules->max_temperature) return false;
    if (isnan(row->temperature_c))
        return set_verdict(row, "unknown",
                           "max_temperature needs a `duration`, and a device with sensors");
    return set_verdict(row, "hot", "it reached %.0f °C; max_temperature is %g", row->temperature_c,
                       rules->max_temperature);
}

void fp4_judge_replicas(const fp4_accept_rules *rules, fp4_result_row *rows, int count)
{
    double *times = fp4_calloc(count, sizeof *times);
    int timed = 0, pending = 0;
    for (const fp4_result_row *row = rows; row < rows + count; row++) {
        pending += fp4_row_is(row, FP4_PENDING);
        /* Only rows with `timing` count, since a single run is too noisy to judge speed. */
        if (fp4_row_is(row, FP4_DONE) && row->cache[0]) times[timed++] = row->gemm_us;
    }
    const double median_us = timed ? fp4_summarize(times, timed).median : NAN;
    free(times);
    for (fp4_result_row *row = rows; row < rows + count && !pending; row++) {
        if (!fp4_row_is(row, FP4_DONE))
            set_verdict(row, FP4_FAILED, "it could not run");
        else if (!(rules->equal_checksums && is_wrong(row, rows, count)) &&
                 !is_slow(rules, row, median_us) && !is_hot(rules, row))
            set_verdict(row, FP4_PASS, "%s", "");
    }
}

fp4_status fp4_record_verdicts(fp4_result_file *file, fp4_error *err)
{
    const fp4_job_plan *plan = file->plan;
    if (!plan->job.accept.enabled || file->fd < 0) return FP4_OK;
    fp4_status status = FP4_OK;
    for (int64_t first = 0, end = 1; end <= plan->item_count; end++) {
        if (end < plan->item_count && plan->items[end].replica > 0) continue;
        fp4_judge_replicas(&plan->job.accept, &file->rows[first], (int)(end - first));
        for (; !status && first < end; first++)
            status = fp4_write_row(file, first, &file->rows[first],
                                   offsetof(fp4_result_row, verdict_reason), sizeof(fp4_result_row),
                                   err);
    }
    return status ? status : fp4_sync(file->fd, file->path, err);
}
