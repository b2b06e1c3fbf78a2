#include "kernels/gemm.h"

#include <stdlib.h>

#include "kernels/device.h"

static bool converts_inputs(const fp4_gemm *gemm, const fp4_kernel *kernel)
{
    const fp4_rule rule = gemm->problem.inputs.rule;
    if (gemm->hadamard || gemm->inputs_converted) return true;
    if (rule == FP4_RULE_NONE) return false;
    return !kernel->pack_inputs || !(fp4_rule_is_plain(rule) || rule == FP4_RULE_FP8_TOKEN);
}

static bool has_whole_epilogue(const fp4_problem *problem)
{
    return problem->biases || (problem->sides == 2 && problem->activation == FP4_SWIGLU_CLAMPED);
}

static bool separates_epilogue(const fp4_gemm *gemm, const fp4_kernel *kernel)
{
    return kernel->needs_fixed_sizes && gemm->split_groups;
}

static void shape_groups(const fp4_gemm_spec *spec, int count, fp4_group *groups)
{
    int64_t row = 0, output = 0;
    for (int g = 0; g < count; g++) {
        const fp4_extent weights = fp4_extent_of(&spec->weights->source, g);
        groups[g] = (fp4_group){.m = spec->group_rows ? spec->group_rows[g] : 0,
                                .n = weights.rows,
                                .k = fp4_round_up(weights.k, fp4_max(spec->weights->hadamard, 1)),
                                .input = spec->separate_inputs ? g : 0,
                                .first_row = spec->separate_inputs ? 0 : row,
                                .output = output};
        row += groups[g].m;
        output += groups[g].m * groups[g].n;
    }
}

static fp4_status shape_inputs(fp4_gemm *gemm, const fp4_gemm_spec *spec, fp4_error *err)
{
    fp4_operand *inputs = &gemm->problem.inputs;
    const int count = spec->separate_inputs ? gemm->problem.group_count : 1;
    fp4_status status = fp4_operand_start(inputs, count, spec->input_recipe, err);
    for (int i = 0; !status && i < count; i++) {
        const int64_t k = fp4_extent_of(&spec->weights->source, i).k;
        fp4_operand_add(inputs, NULL,
                        spec->separate_inputs ? gemm->problem.groups[i].m : spec->input_rows, k, k);
    }
    if (!status)
        status = fp4_operand_start_converted(&gemm->converted, inputs, gemm->hadamard, err);
    const bool is_static = spec->input_maxima && fp4_recipe_scales_tensors(spec->input_recipe);
    gemm->finds_scalings = !is_static && !spec->scalings_given;
    gemm->inputs_converted = spec->inputs_converted;
    if (!is_static) return status;
    gemm->input_scalings = fp4_host_array(count, sizeof(fp4_scaling), &status, err);
    for (int i = 0; !status && i < count; i++)
        gemm->input_scalings[i] = fp4_scaling_of(inputs->rule, spec->input_maxima[i]);
    return status;
}

static fp4_status split_sides(fp4_gemm *gemm, fp4_error *err)
{
    const fp4_problem *problem = &gemm->problem;
    const int count = problem->group_count;
    fp4_status status = FP4_OK;
    gemm->split_groups =
        fp4_host_array((int64_t)problem->sides * count, sizeof(fp4_group), &status, err);
    for (int g = 0; !status && g < problem->sides * count; g++) {
        gemm->split_groups[g] = problem->groups[g % count];
        gemm->split_groups[g].output += g / count * fp4_output_count(problem);
    }
    return status;
}

fp4_status fp4_gemm_start(fp4_gemm *gemm, const fp4_device *device, const fp4_gemm_spec *spec,
                          fp4_error *err)
{
    const fp4_conversion *weights = spec->weights;
    const int count = weights->source.count / spec->sides;
    fp4_status status = FP4_OK;
    fp4_group *groups = fp4_host_array(count, sizeof *groups, &status, err);
    *gemm = (fp4_gemm){.weights = weights,
                       .problem = {.group_count = count,
                                   .groups = groups,
                                   .sizes_fixed = spec->group_rows != NULL,
                                   .routed = spec->routed,
                                   .most_rows = spec->most_rows,
                                   .sides = spec->sides,
                                   .weights = *fp4_conversion_operand(weights),
                                   .facts = weights->facts,
                                   .biases = spec->biases,
                                   .extreme_inputs = spec->extreme_inputs,
                                   .activation = spec->activation,
                                   .output_type = spec->output_type},
                       .hadamard = weights->hadamard,
                       .pool.device = device};
    if (status) return status;
    shape_groups(spec, count, groups);
    status = shape_inputs(gemm, spec, err);
    const bool may_separate = spec->group_rows && has_whole_epilogue(&gemm->problem);
    return status || !may_separate ? status : split_sides(gemm, err);
}

bool fp4_needs_converted(const fp4_kernel *kernel, const fp4_conversion *weights)
{
    return !kernel->pack_weights && weights->source.rule != FP4_RULE_NONE;
}

static fp4_problem as_seen_by(const fp4_gemm *gemm, const fp4_kernel *kernel)
{
    fp4_problem seen = gemm->problem;
    if (converts_inputs(gemm, kernel)) seen.inputs = gemm->converted;
    for (int i = 0; kernel->needs_fixed_sizes && gemm->input_scalings && i < seen.inputs.count; i++)
        seen.extreme_inputs |= fp4_is_extreme(gemm->input_scalings[i].amax);
    if (!separates_epilogue(gemm, kernel)) return seen;
    seen.groups = gemm->split_groups;
    seen.group_count *= seen.sides;
    seen.sides = 1;
    seen.biases = NULL;
    seen.output_type = FP4_FP32;
    return seen;
}

const char *fp4_gemm_refusal(const fp4_kernel *kernel, const fp4_device *device, const void *gemm)
{
    const fp4_problem seen = as_seen_by(gemm, kernel);
    return fp4_kernel_refusal(kernel, device, &seen);
}

static fp4_status upload_tables(fp4_gemm *gemm, fp4_error *err)
{
    const fp4_problem *problem = &gemm->problem;
    const fp4_plan *plan = &gemm->plan;
    if (plan->lacks_memory) return fp4_fail(err, FP4_ERR_MEMORY, FP4_NO_HOST_MEMORY);
    fp4_status status = FP4_OK;
    if (gemm->input_scalings)
        gemm->static_scalings =
            fp4_pool_upload(&gemm->pool, gemm->input_scalings,
                            problem->inputs.count * (int64_t)sizeof(fp4_scaling), &status, err);
    if (plan->table)
        gemm->table = fp4_pool_upload(&gemm->pool, plan->table, plan->table_bytes, &status, err);
    if (problem->inputs.count > 1 || separates_epilogue(gemm, gemm->kernel))
        gemm->device_groups =
            fp4_pool_upload(&gemm->pool, problem->groups,
                            problem->group_count * (int64_t)sizeof(fp4_group), &status, err);
    return status;
}

static void lay_out_workspace(fp4_gemm *gemm)
{
    int64_t *bytes = &gemm->workspace_bytes;
    const fp4_operand *inputs = &gemm->seen.inputs;
    gemm->scan_at = fp4_take_room(bytes, fp4_scan_bytes(inputs));
    gemm->converted_at = fp4_take_room(bytes, inputs->converted ? fp4_converted_bytes(inputs) : 0);
    gemm->scratch_at = fp4_take_room(bytes, gemm->plan.scratch_bytes);
    if (separates_epilogue(gemm, gemm->kernel))
        gemm->sums_at = fp4_take_room(bytes, fp4_output_bytes(&gemm->seen));
}

static int count_variants(const fp4_gemm *gemm, fp4_queue *queue)
{
    fp4_plan plan = {.variant = FP4_BEST_VARIANT};
    gemm->kernel->plan(queue, &gemm->seen, &plan);
    free(plan.table);
    free(plan.state);
    return plan.variants;
}

fp4_status fp4_plan_gemm(fp4_gemm *gemm, fp4_queue *queue, const fp4_kernel *kernel, int variant,
                         fp4_error *err)
{
    fp4_status status = fp4_operand_upload(&gemm->problem.inputs, &gemm->pool, err);
    if (!status && converts_inputs(gemm, kernel))
        status = fp4_operand_upload(&gemm->converted, &gemm->pool, err);
    if (status) return status;
    gemm->kernel = kernel;
    gemm->problem.weights = *fp4_conversion_operand(gemm->weights);
    gemm->seen = as_seen_by(gemm, kernel);
    if (gemm->tuned && variant >= 0 && variant >= count_variants(gemm, queue)) {
        variant = FP4_BEST_VARIANT;
        gemm->tuned = false;
    }
    gemm->plan.variant = variant;
    kernel->plan(queue, &gemm->seen, &gemm->plan);
    lay_out_workspace(gemm);
    return upload_tables(gemm, err);
}

static fp4_call start_call(const fp4_gemm *gemm, fp4_queue *queue, uint8_t *weights)
{
    const fp4_problem *problem = &gemm->problem;
    return (fp4_call){.queue = queue,
                      .problem = &gemm->seen,
                      .plan = gemm->plan,
                      .groups = {.count = problem->group_count,
                                 .separate = problem->inputs.count > 1 ? gemm->device_groups : NULL,
                                 .n = problem->groups->n,
                                 .k = problem->groups->k},
                      .table = gemm->table,
                      .weights = weights};
}

void fp4_gemm_pack_weights(const fp4_gemm *gemm, fp4_queue *queue, uint8_t *packed)
{
    const fp4_call call = start_call(gemm, queue, packed);
    gemm->kernel->pack_weights(&call);
}

void fp4_gemm_close(fp4_gemm *gemm)
{
    free((void *)gemm->problem.groups);
    free(gemm->input_scalings);
    fp4_operand_free(&gemm->problem.inputs);
    fp4_operand_free(&gemm->converted);
    fp4_pool_release(&gemm->pool);
    free(gemm->split_groups);
    free(gemm->plan.table);
    free(gemm->plan.state);
    *gemm = (fp4_gemm){0};
}

fp4_status fp4_fixed_row_map(const fp4_problem *problem, fp4_pool *pool, fp4_row_map *rows,
                             fp4_error *err)
{
    const int count = problem->group_count;
    *rows = (fp4_row_map){.count = problem->most_rows};
    if (count == 1) return FP4_OK;
    fp4_status status = FP4_OK;
    const int64_t entries = count + 1 + rows->count;
    int32_t *offsets = fp4_host_array(entries, sizeof *offsets, &status, err);
    for (int g = 0; !status && g < count; g++) {
        offsets[g + 1] = offsets[g] + (int32_t)problem->groups[g].m;
        for (int64_t row = offsets[g]; row < offsets[g + 1]; row++) offsets[count + 1 + row] = g;
    }
    rows->offsets =
        fp4_pool_upload(pool, offsets, entries * (int64_t)sizeof *offsets, &status, err);
    if (!status) rows->row_groups = rows->offsets + count + 1;
    free(offsets);
    return status;
}

static fp4_operand bind_source(const fp4_gemm *gemm, const fp4_gemm_args *args)
{
    fp4_operand source = gemm->problem.inputs;
    source.data = (uint8_t *)args->inputs;
    if (source.count == 1) fp4_operand_resize(&source, args->input_rows, args->input_stride);
    /* Rows that no group has may hold anything, and must not count toward a maximum. */
    if (source.count == 1 && args->router.rows.offsets && !args->gathers)
        source.used_rows = args->router.rows.offsets + gemm->problem.group_count;
    fp4_operand_bind_scan(&source, args->workspace + gemm->scan_at);
    if (gemm->static_scalings) source.scalings = gemm->static_scalings;
    return source;
}

/* As the kernel gets them. It has partials only if it is to find the scalings from them. */
static fp4_operand bind_inputs(const fp4_gemm *gemm, const fp4_operand *source, uint8_t *workspace)
{
    fp4_operand inputs = *source;
    if (gemm->seen.inputs.converted) {
        inputs = gemm->converted;
        if (inputs.count == 1) fp4_operand_resize(&inputs, source->rows, inputs.first.k);
        fp4_operand_bind_converted(&inputs, source, workspace + gemm->converted_at);
    }
    if (inputs.converted || !gemm->finds_scalings || !gemm->kernel->reads_partials)
        inputs.partials = NULL;
    return inputs;
}

fp4_gemm_run fp4_gemm_bind(const fp4_gemm *gemm, const fp4_gemm_args *args)
{
    const fp4_kernel *kernel = gemm->kernel;
    fp4_gemm_run run = {gemm, bind_source(gemm, args), start_call(gemm, args->queue, args->weights),
                        args->output};
    fp4_call *call = &run.call;
    call->groups.rows = args->router.rows;
    call->groups.output_stride = args->output_stride;
    call->inputs = bind_inputs(gemm, &run.source, args->workspace);
    call->router = args->router;
    call->gathers = args->gathers;
    call->scratch = args->workspace + gemm->scratch_at;
    call->output =
        separates_epilogue(gemm, kernel) ? args->workspace + gemm->sums_at : args->output;
    call->flags = args->flags;
    if (gemm->tuned && !gemm->problem.sizes_fixed &&
        args->router.rows.count != gemm->problem.most_rows)
        call->plan.variant = FP4_BEST_VARIANT;
    if (kernel->prepare) kernel->prepare(&run.call);
    run.needs_scan = !gemm->inputs_converted && (call->inputs.converted || !call->skips_scan);
    return run;
}

void fp4_gemm_link(fp4_gemm_run *first, fp4_gemm_run *second)
{
    first->call.replaces_router = first->call.routes_itself && second->call.routes_itself;
    fp4_operand *middle = &second->call.inputs;
    const int parts = first->call.queue->device->processors;
    if (!first->call.can_leave_maxima || !second->needs_scan || !middle->partials ||
        middle->count > 1 || parts > FP4_MOST_PARTIALS)
        return;
    first->call.output_partials = middle->partials;
    middle->partial_count = parts;
    second->needs_scan = false;
}

static void route_and_scan(const fp4_gemm_run *run, const fp4_router *router, bool scans)
{
    fp4_queue *queue = run->call.queue;
    const fp4_backend *backend = queue->device->backend;
    const fp4_operand *source = scans && run->needs_scan ? &run->source : NULL;
    /* How many rows are used is the router's to find, so such a scan must wait for it. */
    if (router && source && source->used_rows) {
        backend->route_and_scan(queue, router, NULL, 0);
        router = NULL;
    }
    if (router || source) backend->route_and_scan(queue, router, source, run->gemm->hadamard);
    if (!source || run->call.inputs.partials) return;
    const bool minds_size = run->call.plan.needs_moderate_inputs;
    backend->reduce_scan(queue, source, run->gemm->finds_scalings, run->call.flags,
                         FP4_FLAG_NOT_FINITE | (minds_size ? FP4_FLAG_EXTREME : 0));
}

fp4_pending fp4_gemm_route(const fp4_gemm_run *runs, int count, bool scans)
{
    const fp4_call *first = &runs->call;
    const fp4_router *router =
        first->router.group_count && !first->replaces_router ? &first->router : NULL;
    const fp4_call *calls[2];
    const fp4_kernel *scheduler = NULL;
    int scheduled = 0;
    for (const fp4_gemm_run *run = runs; run < runs + count; run++) {
        if (!run->call.needs_schedule) continue;
        calls[scheduled++] = &run->call;
        scheduler = run->gemm->kernel;
    }
    const bool routes_first = !scheduler || (router && !calls[0]->schedule_can_route);
    if (routes_first) route_and_scan(runs, router, scans);
    if (scheduler) scheduler->schedule(calls, scheduled, router && !routes_first);
    if (!routes_first) route_and_scan(runs, NULL, scans);
    if (!scheduler) return FP4_INPUTS_PENDING;
    return routes_first && router && !first->inputs.converted ? FP4_SCHEDULE_PENDING
                                                              : FP4_ALL_PENDING;
}

void fp4_gemm_scan(const fp4_gemm_run *run)
{
    route_and_scan(run, NULL, true);
}

void fp4_gemm_quantize(const fp4_gemm_run *run, fp4_pending pending)
{
    fp4_call call = run->call;
    call.pending = pending;
    if (call.inputs.converted && !run->gemm->inputs_converted)
        call.queue->device->backend->convert(call.queue, &run->source, &call.inputs,
                                             run->gemm->hadamard);
    if (run->gemm->kernel->pack_inputs) run->gemm->kernel->pack_inputs(&call);
}

void fp4_gemm_multiply(const fp4_gemm_run *run)
{
    run->gemm->kernel->multiply(&run->call);
}

void fp4_gemm_epilogue(const fp4_gemm_run *run)
{
    const fp4_gemm *gemm = run->gemm;
    const fp4_problem *problem = &gemm->problem;
    if (!separates_epilogue(gemm, gemm->kernel)) return;
    const fp4_map map = {FP4_MAP_EPILOGUE,
                         1,
                         fp4_output_count(problem),
                         run->output,
                         run->call.output,
                         .epilogue = {gemm->device_groups, problem->group_count, problem->sides,
                                      problem->biases, problem->activation, problem->output_type},
                         .operand = problem->weights};
    run->call.queue->device->backend->map(run->call.queue, &map);
}

fp4_status fp4_gemm_describe(const fp4_gemm_run *run, char tiling[48], fp4_error *err)
{
    const fp4_call *call = &run->call;
    memcpy(tiling, call->plan.tiling, sizeof call->plan.tiling);
    if (run->gemm->kernel->describe) return run->gemm->kernel->describe(call, tiling, err);
    return call->queue->device->backend->finish(call->queue, err);
}
