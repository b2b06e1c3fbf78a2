#include "runner/exchange/block_pass.h"

#include "runner/exchange/stage_timer.h"

static fp4_status bind_shares(fp4_block_pass *pass, fp4_error *err)
{
    double maxima[2] = {0};
    fp4_status status = FP4_OK;
    FP4_EACH_SHARE (own, pass)
        if (!status) status = fp4_raise_static_maxima(own, maxima, err);
    fp4_team_max(pass->team, maxima, 2);
    FP4_EACH_SHARE (own, pass)
        if (!status)
            status = fp4_share_pass_bind(own, &pass->block->spread, pass->transport->callbacks,
                                         maxima, err);
    for (int i = 0; i < 2; i++) pass->maxima[i] = (float)maxima[i];
    return fp4_team_agree(pass->team, status, err);
}

/* The ranks agree after each stage. So none waits in an exchange for one that has failed, none is
 * charged for another's delay, and one that hangs is the only one that is not waiting. */
static fp4_status run_stages(fp4_block_pass *pass, const fp4_timing *timing, fp4_error *err)
{
    const fp4_settings *settings = pass->block->spread.layer->settings;
    fp4_status status = FP4_OK;
    for (fp4_stage stage = 0; !status && stage < FP4_STAGE_COUNT; stage++) {
        if (!fp4_has_stage(&pass->shares->run, stage)) continue;
        pass->team->exchanging = fp4_is_callback(stage);
        FP4_EACH_SHARE (own, pass)
            if (!status)
                status = fp4_time_stage(&own->run, stage, timing, pass->transport->only_queues,
                                        &settings->estimate, &own->figures, err);
        pass->team->exchanging = false;
        status = fp4_team_agree(pass->team, status, err);
    }
    return status;
}

fp4_status fp4_run_block(fp4_block_pass *pass, const fp4_pass *like, fp4_error *err)
{
    pass->shares = fp4_calloc(pass->block->count, sizeof *pass->shares);
    for (int i = 0; i < pass->block->count; i++)
        fp4_share_pass_start(&pass->shares[i], &pass->block->shares[i], like);
    fp4_status status = bind_shares(pass, err);
    if (!status) status = run_stages(pass, &(fp4_timing){0}, err);
    if (status) return status;
    FP4_EACH_SHARE (own, pass) {
        if (!status) status = fp4_share_pass_finish(own, err);
        pass->extreme_inputs |= own->experts.extreme_inputs;
    }
    pass->extreme_inputs = fp4_team_any(pass->team, pass->extreme_inputs);
    return fp4_team_agree(pass->team, status, err);
}

static fp4_status time_whole(fp4_block_pass *pass, const fp4_timing *timing, double *samples_us,
                             fp4_error *err)
{
    fp4_team *team = pass->team;
    fp4_stage_range range;
    fp4_status status =
        fp4_team_agree(team,
                       fp4_stage_range_open(&range, &pass->shares->run, FP4_STAGE_SCAN,
                                            FP4_STAGE_SUM, timing, err),
                       err);
    double turns = range.turns; /* all ranks must make equally many launches */
    fp4_team_max(team, &turns, 1);
    range.turns = (int)turns;
    if (!status) {
        team->exchanging = true;
        status = fp4_sample_stages(&range, timing, pass->transport->only_queues, samples_us, err);
        team->exchanging = false;
        status = fp4_team_agree(team, status, err);
    }
    fp4_stage_range_close(&range);
    if (status) return status;
    pass->shares->figures.layer_us = fp4_summarize(samples_us, timing->repeats).median;
    fp4_team_max(team, samples_us, timing->repeats);
    return FP4_OK;
}

fp4_status fp4_time_block(fp4_block_pass *pass, const fp4_timing *timing, double *samples_us,
                          fp4_error *err)
{
    const fp4_timing brief = fp4_brief_timing(timing);
    const fp4_status status = run_stages(pass, &brief, err);
    if (status || pass->block->spread.layer->settings->estimate.ranks) return status;
    return time_whole(pass, timing, samples_us, err);
}

fp4_status fp4_observe_block(fp4_block_pass *pass, const fp4_block_pass *exact, fp4_error *err)
{
    double maxima[2] = {0};
    fp4_status status = FP4_OK;
    FP4_EACH_SHARE (own, pass)
        if (!status) status = fp4_raise_own_maxima(own, maxima, err);
    fp4_team_max(pass->team, maxima, 2);
    for (int i = 0; i < 2; i++)
        if (pass->maxima[i] == 0) pass->maxima[i] = (float)maxima[i];
    for (int i = 0; !status && i < pass->block->count; i++)
        status = fp4_observe_share(&pass->shares[i], pass->maxima, exact ? &exact->shares[i] : NULL,
                                   err);
    return fp4_team_agree(pass->team, status, err);
}

void fp4_block_pass_close(fp4_block_pass *pass)
{
    for (int i = 0; pass->shares && i < pass->block->count; i++)
        fp4_share_pass_close(&pass->shares[i]);
    free(pass->shares);
    pass->shares = NULL;
}
