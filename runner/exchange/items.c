#include "runner/exchange/items.h"

#include "runner/exchange/figures.h"
#include "runner/exchange/gather.h"
#include "runner/measure/metrics.h"

enum { FIT_BITS = 4 };

/* It begins again as a whole layer would; see run_item() in runner/run/compute.c. */
static fp4_status run_item(fp4_block_pass *pass, fp4_pass *like, bool any_kernel_stands_in,
                           fp4_error *err)
{
    for (;; like->extreme_inputs = pass->extreme_inputs) {
        const fp4_status status = fp4_run_block(pass, like, err);
        if (status != FP4_ERR_INPUT) return status;
        if (pass->extreme_inputs == like->extreme_inputs) {
            if (!any_kernel_stands_in || !like->kernel) return status;
            like->kernel = NULL;
        }
        fp4_block_pass_close(pass);
    }
}

static fp4_share_pass *find_busiest(const fp4_block_pass *pass)
{
    FP4_EACH_SHARE (own, pass)
        if (own->share->plan.rank == pass->block->spread.busiest) return own;
    return NULL;
}

/* Gives `to`, if it is not NULL, the fallbacks that any share has taken. */
static void join_fallbacks(const fp4_block_pass *pass, fp4_share_pass *to)
{
    double taken[FIT_BITS + 1] = {0};
    FP4_EACH_SHARE (own, pass) {
        for (int bit = 0; bit < FIT_BITS; bit++)
            taken[bit] += own->experts.gptq_fallbacks >> bit & 1;
        taken[FIT_BITS] += own->home.fell_back;
    }
    fp4_team_max(pass->team, taken, FP4_COUNT(taken));
    for (int bit = 0; to && bit < FIT_BITS; bit++)
        to->experts.gptq_fallbacks |= (uint32_t)(taken[bit] > 0) << bit;
    if (to) to->experts.fell_back = taken[FIT_BITS] > 0;
}

/* A row's kernel and its GEMMs' times are those of the rank with the most rows. */
static fp4_status describe_busiest(fp4_compute_state *state, const fp4_prepared *shared,
                                   const fp4_block_pass *pass, fp4_share_pass *busiest,
                                   fp4_outcome *outcome, fp4_error *err)
{
    fp4_pass *experts = &busiest->experts;
    const double packing_us = experts->totals.weight_quantize_us;
    experts->totals = fp4_start_totals(&shared->timing, outcome);
    experts->totals.weight_quantize_us = packing_us;
    experts->inputs[0].amax = busiest->home.inputs[0].amax;
    const fp4_status status = fp4_time_experts(busiest, pass->maxima, err);
    fp4_record_choices(experts, &outcome->row);
    return status ? status : fp4_record_speed(state, shared, &experts->totals, outcome, err);
}

static void complete(const fp4_prepared *shared, const fp4_pass *whole,
                     const fp4_output_errors *errors, fp4_outcome *outcome)
{
    fp4_start_metrics(shared, outcome);
    if (outcome->item->layer->settings->accuracy)
        fp4_sum_errors(whole, errors->rows, errors->tokens, &outcome->row.metrics, outcome->groups);
    fp4_outcome_pack(outcome, whole);
}

static fp4_status record(fp4_compute_state *state, const fp4_prepared *shared,
                         const fp4_block_pass *pass, fp4_pass *whole, const double *samples_us,
                         fp4_outcome *outcome, fp4_error *err)
{
    fp4_share_pass *busiest = find_busiest(pass);
    fp4_outcome *own = busiest ? fp4_outcome_new(state->rank_ctx, outcome->item) : NULL;
    fp4_output_errors errors = {0};
    join_fallbacks(pass, busiest);
    fp4_status status = fp4_team_agree(
        pass->team, own ? describe_busiest(state, shared, pass, busiest, own, err) : FP4_OK, err);
    if (!status) status = fp4_gather_pass(pass, own, whole, &errors, outcome, err);
    if (own) fp4_outcome_free(own);
    if (status || pass->team->rank > 0) return status;
    fp4_record_exchange(pass, samples_us, outcome);
    complete(shared, whole, &errors, outcome);
    return FP4_OK;
}

static fp4_status compute(fp4_compute_state *state, fp4_prepared_block *prepared,
                          fp4_outcome *outcome, fp4_error *err)
{
    const fp4_item *item = outcome->item;
    const fp4_settings *settings = item->layer->settings;
    const fp4_timing *timing = &prepared->shared.timing;
    double *samples_us = fp4_arena_array(&outcome->arena, timing->repeats, sizeof *samples_us);
    fp4_block_pass pass = {prepared->block, prepared->team, prepared->exact.transport};
    fp4_pass whole = {prepared->block->whole,
                      item->recipe,
                      settings->output_type,
                      &outcome->pool,
                      &outcome->arena,
                      &outcome->tempfile,
                      item->kernel ? item->kernel : state->rank_ctx->kernel,
                      fp4_item_saves(item) & FP4_SAVE_QUANTIZED};
    fp4_status status = run_item(&pass, &whole, item->kernel, err);
    if (!status && timing->repeats > 0) status = fp4_time_block(&pass, timing, samples_us, err);
    if (!status)
        status = fp4_observe_block(&pass, settings->accuracy ? &prepared->exact : NULL, err);
    if (timing->repeats == 0 || settings->estimate.ranks) samples_us = NULL;
    if (!status) status = record(state, &prepared->shared, &pass, &whole, samples_us, outcome, err);
    fp4_block_pass_close(&pass);
    fp4_pass_close(&whole);
    return status;
}

fp4_outcome *fp4_compute_block(fp4_compute_state *state, fp4_prepared_block *prepared,
                               const fp4_item *item, bool first)
{
    const fp4_team *team = prepared->team;
    const fp4_loaded *whole = prepared->block->whole;
    fp4_outcome *outcome = fp4_outcome_new(state->rank_ctx, item);
    outcome->tempfile.beside = whole->chunking.tempfile.beside;
    fp4_error err = whole->failure;
    const fp4_status status =
        whole->status ? whole->status : compute(state, prepared, outcome, &err);
    if (team->rank > 0) return outcome;
    fp4_result_row *row = &outcome->row;
    row->read_s = first ? whole->read_s : 0;
    row->read_bytes = first ? (int64_t)fp4_layer_read_bytes(whole->layer) : 0;
    if (!status) fp4_row_set_hashes(row, &whole->hashes);
    if (status && team->size > 1) fp4_row_set_rank(row, &state->rank_ctx->ranks[team->culprit]);
    if (status == FP4_ERR_MEMORY)
        fp4_error_prefix(&err, item->layer->settings->estimate.ranks
                                   ? "an estimate holds all its ranks' shares on one device"
                                   : "a rank's experts cannot run in pieces, so start more ranks");
    fp4_row_set_status(row, status, &err);
    return outcome;
}
