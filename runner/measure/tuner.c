#include "runner/measure/tuner.h"

#include "runner/run/whole.h"

/* Most candidates lose by far, which a few samples show. */
enum { SCREENING_SAMPLES = 3, REMATCH_SAMPLES = 9, REMATCHES = 3 };

/* The fastest of many is likely to have been lucky, so it must win by this much, again and again.
 */
static const double LEAST_GAIN = 1.02;

typedef struct {
    fp4_whole_run whole;
    fp4_device *device;
    bool cold;
    int gemm;
} tuner;

static const fp4_gemm_run *own_run(const tuner *self)
{
    return &self->whole.finished.run.gemms[self->gemm];
}

static fp4_status time_and_check(tuner *self, fp4_candidate *candidate, int repeats, fp4_error *err)
{
    fp4_pass *pass = self->whole.pass;
    const fp4_run *run = &self->whole.finished.run;
    const fp4_timing timing = {.warmup = 1, .repeats = repeats, .cold = self->cold};
    double samples[REMATCH_SAMPLES] = {0};
    fp4_conversion inputs[2] = {0};
    fp4_status status = fp4_gemm_describe(own_run(self), candidate->tiling, err);
    for (int i = 0; !status && i < run->gemm_count; i++)
        status = fp4_convert_inputs(pass, i, self->whole.maxima[i], &inputs[i], true, err);
    if (!status)
        status = fp4_time_checked(run, inputs, pass->loaded->layer->routing.row_tokens, &timing,
                                  samples, err);
    candidate->layer_us = fp4_summarize(samples, repeats).median;
    for (int i = 0; i < 2; i++) fp4_conversion_close(&inputs[i]);
    return status;
}

/* Its time is infinite if the layer cannot take that kernel. */
static fp4_status measure(tuner *self, fp4_candidate *candidate, int repeats, fp4_error *err)
{
    const fp4_tuning_choice *choice = &candidate->choice;
    self->device->choices[self->device->choice_count - 1] = *choice;
    candidate->layer_us = INFINITY;
    fp4_status status = fp4_whole_run_again(&self->whole, err);
    if (!status && strcmp(own_run(self)->gemm->kernel->name, choice->kernel) == 0)
        status = time_and_check(self, candidate, repeats, err);
    if (status) fp4_error_prefix(err, "%s, tiling %d", choice->kernel, choice->variant);
    return status;
}

static fp4_status try_kernel(tuner *self, const char *kernel, fp4_tuned_gemm *found, fp4_error *err)
{
    fp4_candidate own = {found->untuned.choice};
    FP4_SET_TEXT(own.choice.kernel, kernel);
    for (int variants = 0; own.choice.variant < variants; own.choice.variant++) {
        const fp4_status status = measure(self, &own, SCREENING_SAMPLES, err);
        /* A tiling's scratch may be too large where the untuned one's is not. */
        if (status == FP4_ERR_MEMORY) continue;
        if (status || isinf(own.layer_us)) return status;
        variants = own_run(self)->gemm->plan.variants;
        found->tried++;
        if (own.layer_us < found->tuned.layer_us) found->tuned = own;
    }
    return FP4_OK;
}

static fp4_status confirm(tuner *self, fp4_tuned_gemm *found, fp4_error *err)
{
    fp4_status status = FP4_OK;
    bool wins =
        memcmp(&found->tuned.choice, &found->untuned.choice, sizeof(fp4_tuning_choice)) != 0;
    for (int i = 0; !status && wins && i < REMATCHES; i++) {
        status = measure(self, &found->untuned, REMATCH_SAMPLES, err);
        if (!status) status = measure(self, &found->tuned, REMATCH_SAMPLES, err);
        wins = found->tuned.layer_us * LEAST_GAIN < found->untuned.layer_us;
    }
    if (!wins) found->tuned = found->untuned;
    self->device->choices[self->device->choice_count - 1] = found->tuned.choice;
    return status;
}

static fp4_status tune_gemm(tuner *self, fp4_tuned_gemm *found, fp4_error *err)
{
    const fp4_backend *backend = self->device->backend;
    fp4_status status = fp4_whole_run_again(&self->whole, err);
    if (status || fp4_tuned_choice(own_run(self)->gemm)) return status;
    const fp4_kernel *usual = own_run(self)->gemm->kernel;
    found->untuned.choice = fp4_choice_for(own_run(self)->gemm);
    FP4_SET_TEXT(found->untuned.choice.kernel, usual->name);
    found->tuned.layer_us = INFINITY;
    status = fp4_add_choice(self->device, &found->untuned.choice, err);
    if (!status) status = try_kernel(self, usual->name, found, err);
    for (const fp4_kernel *const *other = backend->kernels; !status && *other; other++)
        if (*other != usual) status = try_kernel(self, (*other)->name, found, err);
    if (!status) status = measure(self, &found->untuned, REMATCH_SAMPLES, err);
    return status ? status : confirm(self, found, err);
}

fp4_status fp4_tune_layer(fp4_pass *pass, fp4_device *device, bool cold, fp4_tuned_gemm found[2],
                          fp4_error *err)
{
    tuner self = {{pass}, device, cold};
    fp4_status status = fp4_whole_start(&self.whole, err);
    for (; !status && self.gemm < pass->loaded->layer->gemm_count; self.gemm++)
        status = tune_gemm(&self, &found[self.gemm], err);
    fp4_whole_close(&self.whole);
    return status;
}
