#include "runner/measure/sustain.h"

#include <stdlib.h>
#include <xxhash.h>

#include "quant/alloc.h"
#include "runner/ranks/signals.h"
#include "runner/say.h"

enum { MAX_IN_A_SERIES = 4096, MIN_KEPT = 16, RUN_TO_CHECK_RATIO = 50 };

static const double SERIES_S = 0.1;

typedef struct {
    const fp4_call *call;
    fp4_sustained_run *run;
    int wanted; /* samples in all */
    double *kept;
    int64_t kept_count;
    double start, series_start, next_check;
    uint64_t first_output;
    fp4_status status;
    fp4_error *err;
} sustained_state;

static const char *const throttles[] = {"power", "heat", "hardware", "setting"}; /* by bit */

/* Adds to the names that `text` has. */
static void name_throttles(char text[32], unsigned bits, const char *more)
{
    char names[32] = "";
    for (int i = 0, used = 0; i < FP4_COUNT(throttles); i++)
        if (bits >> i & 1 || strstr(text, throttles[i]) || strstr(more, throttles[i]))
            used += sprintf(names + used, "%s%s", used ? "," : "", throttles[i]);
    memcpy(text, names, sizeof names);
}

static void record_point(sustained_state *self, double elapsed, double gemm_us)
{
    const fp4_sustained_run *run = self->run;
    const fp4_device *device = self->call->queue->device;
    const int index = (int)fmin(elapsed / run->seconds * run->points, run->points - 1);
    fp4_trace_row *point = &run->trace[run->gemms * run->points + index];
    point->time_s = run->gemms * run->seconds + elapsed;
    point->gemm_us = fmax(point->gemm_us, gemm_us); /* so that a dip is not lost */
    if (!device->backend->sense) return;
    const fp4_reading reading = device->backend->sense(device);
    point->clock_mhz = fmin(point->clock_mhz, reading.clock_mhz);
    point->power_w = fmax(point->power_w, reading.power_w);
    point->temperature_c = fmax(point->temperature_c, reading.temperature_c);
    name_throttles(point->throttle, reading.throttle, "");
}

/* The device idles meanwhile, so this comes seldom. */
static uint64_t hash_output(sustained_state *self)
{
    const fp4_call *call = self->call;
    const int64_t bytes = fp4_output_bytes(call->problem);
    const double start = fp4_now();
    void *copy = NULL;
    self->status = fp4_fetch(call->queue, call->output, bytes, &copy, self->err);
    const uint64_t hash = copy ? XXH3_64bits(copy, bytes) : 0;
    free(copy);
    self->next_check = fp4_now() + RUN_TO_CHECK_RATIO * (fp4_now() - start);
    return hash;
}

static void keep_samples(sustained_state *self, const double *samples_us, int count)
{
    const double share = 2 * self->wanted * SERIES_S / self->run->seconds;
    const int kept = (int)fmin(count, fmax(share, MIN_KEPT));
    for (int i = 0; i < kept; i++) {
        self->kept = fp4_grow(self->kept, self->kept_count, sizeof *self->kept);
        self->kept[self->kept_count++] = samples_us[(int64_t)i * count / kept];
    }
}

/* Takes a series of samples, of which there are none at first. Gives how many the next is to have,
 * or 0 to end. */
static int read_series(sustained_state *self, const double *samples_us, int count)
{
    const double now = fp4_now(), took = now - self->series_start;
    if (count == 0) self->start = now;
    if (count > 0) {
        keep_samples(self, samples_us, count);
        record_point(self, now - self->start, fp4_summarize(samples_us, count).median);
    }
    const bool ends = now - self->start >= self->run->seconds && self->kept_count >= self->wanted;
    if (ends || now >= self->next_check)
        self->run->unequal_repeats += hash_output(self) != self->first_output;
    fp4_note_activity();
    if (!self->status && !ends && fp4_stop_is_asked()) self->status = FP4_STOPPED;
    if (ends || self->status) return 0;
    self->series_start = fp4_now();
    return (int)fmin(fmax(count * SERIES_S / took, 1), MAX_IN_A_SERIES);
}

fp4_status fp4_sustain(const fp4_gemm_run *gemm, fp4_timed work, int count, fp4_sustained_run *run,
                       double *samples_us, fp4_error *err)
{
    sustained_state self = {&gemm->call, run, count, .err = err};
    fp4_timing series = {.sustained = true};
    double *samples = fp4_calloc(MAX_IN_A_SERIES, sizeof *samples);
    self.first_output = hash_output(&self);
    while (!self.status && (series.repeats = read_series(&self, samples, series.repeats)) > 0)
        self.status = fp4_sample(gemm->call.queue, work, &series, samples, err);
    free(samples);
    const fp4_status status = self.status;
    for (int i = 0; !status && self.kept && i < self.wanted; i++)
        samples_us[i] = self.kept[i * self.kept_count / self.wanted];
    free(self.kept);
    run->gemms++;
    return status;
}

void fp4_record_sustained_run(const fp4_sustained_run *run, fp4_result_row *row)
{
    double clock = 0, power = 0;
    int count = 0;
    for (const fp4_trace_row *point = run->trace; point < run->trace + run->gemms * run->points;
         point++) {
        if (isnan(point->time_s)) continue;
        count++;
        clock += point->clock_mhz;
        power += point->power_w;
        row->temperature_c = fmax(row->temperature_c, point->temperature_c);
        name_throttles(row->throttle, 0, point->throttle);
    }
    row->clock_mhz = clock / count;
    row->power_w = power / count;
    row->unequal_repeats = run->unequal_repeats;
}
