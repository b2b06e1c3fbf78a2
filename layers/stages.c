#include "layers/stages.h"

static void scan_tokens(const fp4_staged_run *run)
{
    fp4_queue *queue = run->steps.queue;
    const fp4_backend *backend = queue->device->backend;
    const fp4_gemm *gemm = run->steps.gemms->gemm;
    const fp4_exchange_plan *plan = run->exchange;
    backend->address(queue, &run->sender);
    backend->route_and_scan(queue, &run->sender.ranks, plan->converts ? &run->tokens : NULL,
                            gemm->hadamard);
    if (!plan->converts) return;
    /* This rank cannot know whether the kernels of others mind extreme tokens. */
    const bool minds_size = !gemm->problem.extreme_inputs;
    backend->reduce_scan(queue, &run->tokens, !gemm->static_scalings, run->sender.ranks.flags,
                         FP4_FLAG_NOT_FINITE | (minds_size ? FP4_FLAG_EXTREME : 0));
}

static void run_experts(const fp4_staged_run *run)
{
    const bool pauses = fp4_has_stage(run, FP4_STAGE_MIDDLE_MAX);
    fp4_queue *queue = run->steps.queue;
    fp4_queue_steps(&run->steps, FP4_STEP_ROUTE, pauses ? FP4_STEP_EPILOGUE : FP4_STEP_COMBINE);
    if (!pauses) return;
    if (!run->steps.gemms->call.output_partials)
        queue->device->backend->route_and_scan(queue, NULL, &run->middle,
                                               run->steps.gemms[1].gemm->hadamard);
    queue->device->backend->reduce_scan(queue, &run->middle, true, NULL, 0);
}

static const fp4_operand *operand_of(const fp4_staged_run *run, int gemm)
{
    return gemm ? &run->middle : &run->tokens;
}

/* Makes the tensor scale follow the maximum that the ranks have agreed on. */
static void rescale(const fp4_staged_run *run, int gemm)
{
    const fp4_call *call = &run->steps.gemms[gemm].call;
    fp4_operand operand = *operand_of(run, gemm);
    operand.partials = NULL;
    operand.partial_count = 0;
    if (run->exchange->shares_maximum[gemm])
        call->queue->device->backend->reduce_scan(
            call->queue, &operand, true, call->flags,
            call->plan.needs_moderate_inputs ? FP4_FLAG_EXTREME : 0);
}

static void call_back(const fp4_staged_run *run, fp4_stage stage)
{
    const fp4_exchange_plan *plan = run->exchange;
    const fp4_exchange *own = &plan->callbacks;
    fp4_queue *queue = run->steps.queue;
    fp4_error why = {"it gave no cause"};
    fp4_status status;
    if (stage == FP4_STAGE_DISPATCH)
        status = own->all_to_all(own->context, run->records[FP4_OUT].data,
                                 plan->token_bytes[FP4_OUT], run->records[FP4_IN].data,
                                 plan->token_bytes[FP4_IN], queue->stream, &why);
    else if (stage == FP4_STAGE_COMBINE)
        status =
            own->all_to_all(own->context, run->steps.combiner.output, plan->sum_bytes[FP4_IN],
                            (void *)run->adder.rows, plan->sum_bytes[FP4_OUT], queue->stream, &why);
    else
        status = own->all_reduce_max(
            own->context, &operand_of(run, stage == FP4_STAGE_MIDDLE_MAX)->scalings->amax,
            queue->stream, &why);
    if (status && !queue->failure.text[0])
        fp4_error_set(&queue->failure, "the exchange has failed: %s", why.text);
}

static void queue_stage(const fp4_staged_run *run, fp4_stage stage)
{
    fp4_queue *queue = run->steps.queue;
    const fp4_backend *backend = queue->device->backend;
    switch (stage) {
    case FP4_STAGE_SCAN: scan_tokens(run); break;
    case FP4_STAGE_QUANTIZE:
        rescale(run, 0);
        backend->convert(queue, &run->tokens, &run->converted, run->steps.gemms->gemm->hadamard);
        break;
    case FP4_STAGE_PACK: backend->pack_records(queue, &run->records[FP4_OUT], &run->sender); break;
    case FP4_STAGE_UNPACK:
        backend->unpack_records(queue, &run->records[FP4_IN], run->ids, run->weights);
        break;
    case FP4_STAGE_EXPERTS: run_experts(run); break;
    case FP4_STAGE_DOWN:
        rescale(run, 1);
        fp4_queue_steps(&run->steps, FP4_STEP_SCAN_MIDDLE, FP4_STEP_COMBINE);
        break;
    case FP4_STAGE_SUM: backend->combine(queue, &run->adder); break;
    default: call_back(run, stage);
    }
}

bool fp4_has_stage(const fp4_staged_run *run, fp4_stage stage)
{
    const fp4_exchange_plan *plan = run->exchange;
    if (!plan) return stage == FP4_STAGE_EXPERTS;
    if (stage == FP4_STAGE_INPUT_MAX) return plan->shares_maximum[0];
    if (stage == FP4_STAGE_QUANTIZE) return plan->converts;
    return plan->shares_maximum[1] || (stage != FP4_STAGE_MIDDLE_MAX && stage != FP4_STAGE_DOWN);
}

void fp4_queue_stages(const fp4_staged_run *run, fp4_stage first, fp4_stage last)
{
    for (fp4_stage stage = first; stage <= last; stage++)
        if (fp4_has_stage(run, stage)) queue_stage(run, stage);
}

fp4_status fp4_layer_run(const fp4_layer *layer, const fp4_layer_args *args, void *workspace,
                         fp4_stream stream, fp4_error *err)
{
    fp4_error unused;
    if (!err) err = &unused;
    if (!layer) return fp4_refuse(err, "the layer is NULL");
    const fp4_status status = fp4_check_layer_args(layer, args, workspace, err);
    if (status || (args->tokens == 0 && !layer->exchange)) return status;
    fp4_entry entry;
    fp4_staged_run run;
    fp4_enter(&entry, layer->context, stream);
    fp4_bind_stages(&run, layer, args, workspace, &entry.queue);
    fp4_queue_stages(&run, FP4_STAGE_SCAN, FP4_STAGE_SUM);
    return fp4_leave(&entry, fp4_queueing_status(&entry.queue, err));
}
