#include "runner/exchange/figures.h"

static double longest_us(const fp4_share_row *shares, int ranks, fp4_stage first, fp4_stage end)
{
    double longest = 0;
    for (const fp4_share_row *own = shares; own < shares + ranks; own++) {
        double us = 0;
        for (fp4_stage stage = first; stage < end; stage++) us += own->stage_us[stage];
        longest = fmax(longest, us);
    }
    return longest;
}

/* An exchange begins once the last rank has come to it, and ends for all with the slowest. */
static double critical_path_us(const fp4_staged_run *run, const fp4_share_row *shares, int ranks)
{
    double us = 0;
    fp4_stage first = 0;
    for (fp4_stage stage = 0; stage < FP4_STAGE_COUNT; stage++) {
        if (!fp4_is_callback(stage) || !fp4_has_stage(run, stage)) continue;
        us += longest_us(shares, ranks, first, stage) + longest_us(shares, ranks, stage, stage + 1);
        first = stage + 1;
    }
    return us + longest_us(shares, ranks, first, FP4_STAGE_COUNT);
}

static void record_traffic(const fp4_block_pass *pass, fp4_outcome *outcome)
{
    const fp4_expert_spread *spread = &pass->block->spread;
    const fp4_exchange_plan *plan = pass->shares->run.exchange;
    const int64_t ranks = spread->ranks, experts = spread->layer->group_count;
    const int64_t token_bytes = plan ? plan->layout.values.bytes + plan->layout.scales.bytes : 0;
    outcome->traffic = fp4_arena_array(&outcome->arena, ranks * ranks, sizeof(int64_t));
    outcome->placement = fp4_arena_array(&outcome->arena, experts, sizeof(int64_t));
    outcome->row.sent_bytes = 0;
    for (int64_t i = 0; i < ranks * ranks; i++) {
        const int64_t from = i / ranks, to = i % ranks;
        const int64_t bytes = from == to ? 0 : spread->traffic[i] * token_bytes;
        outcome->traffic[i] = bytes;
        outcome->shares[from].sent_bytes += bytes;
        outcome->shares[to].received_bytes += bytes;
        outcome->row.sent_bytes += bytes;
    }
    for (int g = 0; g < experts; g++) outcome->placement[g] = spread->expert_ranks[g];
}

void fp4_record_exchange(const fp4_block_pass *pass, const double *samples_us, fp4_outcome *outcome)
{
    const fp4_expert_spread *spread = &pass->block->spread;
    const fp4_layer_plan *layer = spread->layer;
    const fp4_share_row *shares = outcome->shares;
    const int ranks = spread->ranks;
    const fp4_summary whole =
        samples_us ? fp4_summarize(samples_us, (int)layer->settings->timing.repeats)
                   : (fp4_summary){critical_path_us(&pass->shares->run, shares, ranks), NAN, NAN};
    fp4_result_row *row = &outcome->row;
    row->layer_us = whole.median;
    row->layer_p5_us = whole.p5;
    row->layer_p95_us = whole.p95;
    row->launches = shares[spread->busiest].launches;
    row->ranks = ranks;
    FP4_SET_TEXT(row->transport, pass->transport->name);
    row->dispatch_us = longest_us(shares, ranks, FP4_STAGE_DISPATCH, FP4_STAGE_DISPATCH + 1);
    row->combine_us = longest_us(shares, ranks, FP4_STAGE_COMBINE, FP4_STAGE_COMBINE + 1);
    row->imbalance = (double)(spread->rows[spread->busiest] * ranks) / (double)layer->routing.rows;
    row->tokens_per_s = 1e6 * (double)layer->routing.tokens / row->layer_us;
    record_traffic(pass, outcome);
}
