/* Lists the modules of the new checkpoint: one for each weight that is packed, and one for each
 * expert and projection of a stack. */
#include <inttypes.h>

#include "io/checkpoint/members.h"
#include "io/export/steps.h"

static void add(fp4_export *plan, const fp4_module *module)
{
    fp4_entry_fate *fate = fp4_fate_of(plan, module->entry);
    if (fate->module_count++ == 0) fate->first_module = plan->module_count;
    plan->modules = fp4_grow(plan->modules, plan->module_count, sizeof *module);
    plan->modules[plan->module_count++] = *module;
}

/* The gate's half of a fused matrix, or the up half. Each has `n` rows. */
static fp4_export_matrix half_of(fp4_export_matrix whole, int up, int64_t n, bool interleaved)
{
    whole.role = up ? "up" : "gate";
    whole.first_row = interleaved ? up : up * n;
    whole.row_step = interleaved ? 2 : 1;
    return whole;
}

static void keep_both_halves(fp4_module *module, bool interleaved)
{
    const fp4_export_matrix whole = module->matrices[0];
    module->matrix_count = 2;
    for (int up = 0; up < 2; up++)
        module->matrices[up] = half_of(whole, up, module->n / 2, interleaved);
}

static const char *expert_name(fp4_export *plan, const fp4_stack *stack, int64_t expert,
                               fp4_projection projection)
{
    const char *weight = fp4_expert_projection(plan->family, projection);
    return FP4_PLAN_TEXT(plan, "%s%" PRId64 ".%.*s", stack->experts, expert,
                         (int)strcspn(weight, "."), weight);
}

/* `whole` has the stack's entry and layer, and one matrix with its weight. */
static void add_experts(fp4_export *plan, fp4_module whole, const fp4_stack *stack)
{
    const fp4_studied_weight *weight = whole.matrices->weight;
    const bool interleaved =
        plan->family ? fp4_family_has(plan->family, FP4_ALTERNATING) : weight->interleaved > 0;
    whole.transposed = plan->family ? stack->transposed : weight->transposed > 0;
    whole.n = whole.source.dims.size[1 + whole.transposed];
    whole.k = whole.source.dims.size[2 - whole.transposed];
    for (whole.index = 0; whole.index < whole.source.dims.size[0]; whole.index++) {
        whole.matrices->saved_row = whole.index * whole.n / (1 + stack->is_gate_up);
        const bool split = stack->is_gate_up && !fp4_family_has(plan->family, FP4_OWN_MXFP4);
        for (int up = 0; up <= split; up++) {
            fp4_module own = whole;
            own.name = expert_name(plan, stack, own.index, stack->is_gate_up ? up : FP4_PROJ_DOWN);
            if (split) own.n /= 2;
            if (split) own.matrices[0] = half_of(own.matrices[0], up, own.n, interleaved);
            if (stack->is_gate_up && !split) keep_both_halves(&own, interleaved);
            add(plan, &own);
        }
    }
}

/* Adds the modules that take the place of one entry. `matrix` says where its rows were saved. */
static fp4_status add_entry(fp4_export *plan, const fp4_checkpoint_entry *entry,
                            fp4_export_matrix matrix, fp4_error *err)
{
    const char *name = entry->tensor->name;
    fp4_module module = {.layer = fp4_fate_of(plan, entry)->layer,
                         .entry = entry,
                         .matrices = {matrix},
                         .matrix_count = 1};
    const fp4_status status = fp4_tensor_find(plan->source, name, false, &module.source, err);
    fp4_arena_keep(&plan->arena, module.source.name);
    if (status) return status;
    fp4_stack stack;
    if (fp4_stack_of(plan->checkpoint, name, &stack)) {
        add_experts(plan, module, &stack);
        free(stack.experts);
        return FP4_OK;
    }
    module.name = FP4_PLAN_TEXT(plan, "%.*s", (int)(strlen(name) - strlen(".weight")), name);
    module.n = module.source.dims.size[0];
    module.k = module.source.dims.size[1];
    if (strcmp(matrix.role, "gate_up") == 0) keep_both_halves(&module, false);
    add(plan, &module);
    return FP4_OK;
}

static fp4_status add_weight(fp4_export *plan, const fp4_studied_weight *weight, fp4_error *err)
{
    fp4_export_matrix matrix = {weight, weight->role, .row_step = 1};
    fp4_members all;
    fp4_members_find(plan->checkpoint, weight->name, &all);
    fp4_status status = FP4_OK;
    for (const fp4_member *own = all.items; !status && own < all.items + all.count; own++) {
        status = add_entry(plan, own->parts.values, matrix, err);
        matrix.saved_row += own->parts.values->tensor->dims.size[0];
    }
    fp4_members_free(&all);
    return status;
}

/* The new config.json no longer describes the source's FP8, so its weights become bf16 unless they
 * are packed, and its scales go. */
static fp4_status retire_fp8(fp4_export *plan, const fp4_checkpoint_entry *entry, fp4_error *err)
{
    const char *name = entry->tensor->name;
    const fp4_weight_parts parts = fp4_parts_find(plan->checkpoint, name);
    if (!parts.packing || !parts.scales) return FP4_OK;
    fp4_tensor tensor;
    fp4_input_scales scales = {0};
    fp4_status status = fp4_tensor_find(plan->source, name, false, &tensor, err);
    if (!status) status = fp4_examine_weight(&tensor, &scales, err);
    if (!status && (tensor.stored != FP4_STORED_FP8 || scales.column_factors))
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "%s: %s is quantized already, and not as plain FP8; study and export the "
                          "model's bf16 original",
                          plan->checkpoint_path, name);
    free(scales.column_factors);
    free(tensor.name);
    fp4_fate_of(plan, entry)->decoded = true;
    fp4_fate_of(plan, parts.scales)->dropped = true;
    const fp4_companions all = fp4_companions_of(plan->checkpoint, name);
    for (int i = 0; i < all.count; i++)
        if (fp4_ends_with(all.entries[i]->tensor->name, "input_scale"))
            fp4_fate_of(plan, all.entries[i])->dropped = true;
    free(all.entries);
    return status;
}

static bool must_leave_its_stack(const fp4_export *plan, const fp4_checkpoint_entry *entry)
{
    fp4_stack stack = {0};
    const bool must = fp4_family_has(plan->family, FP4_NEVER_STACKED) &&
                      !fp4_fate_of(plan, entry)->layer && entry->tensor->dims.rank == 3 &&
                      fp4_stack_of(plan->checkpoint, entry->tensor->name, &stack);
    free(stack.experts);
    return must;
}

fp4_status fp4_export_list_modules(fp4_export *plan, fp4_error *err)
{
    const fp4_checkpoint *all = plan->checkpoint;
    fp4_status status = FP4_OK;
    for (const fp4_export_layer *own = plan->layers; own < plan->layers + plan->layer_count; own++)
        for (int i = 0; !status && !own->spared && i < own->weight_count; i++)
            status = add_weight(plan, &own->weights[i], err);
    int decoded = 0;
    for (const fp4_checkpoint_entry *own = all->entries; !status && own < all->entries + all->count;
         own++) {
        status = retire_fp8(plan, own, err);
        if (!status && must_leave_its_stack(plan, own))
            status =
                add_entry(plan, own, (fp4_export_matrix){.role = "weight", .row_step = 1}, err);
        decoded += fp4_fate_of(plan, own)->decoded && !fp4_fate_of(plan, own)->layer;
    }
    if (decoded)
        FP4_NOTE(plan, "%s in FP8 that no layer packs will be bf16",
                 fp4_format_count(decoded, "weight").text);
    return status;
}
