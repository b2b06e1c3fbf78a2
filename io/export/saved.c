#include "io/export/saved.h"

#include <inttypes.h>

#include "io/export/steps.h"

char *fp4_operand_path(const fp4_result_row *row, const char *role, int64_t group)
{
    if (group < 0) return fp4_text("/quantized/%s/%s/%s", row->layer, row->recipe, role);
    return fp4_text("/quantized/%s/%s/%s/%" PRId64, row->layer, row->recipe, role, group);
}

static bool has_operand(const fp4_export *plan, const fp4_result_row *row, const char *role,
                        int64_t group)
{
    char *path = fp4_operand_path(row, role, group);
    const bool has = fp4_reader_has(&plan->result.reader, path);
    free(path);
    return has;
}

float fp4_operand_number(const fp4_export *plan, const fp4_result_row *row, const char *role,
                         int64_t group, int64_t index, const char *name)
{
    char *operand = fp4_operand_path(row, role, has_operand(plan, row, role, group) ? group : -1);
    char *path = fp4_text("%s/%s", operand, name);
    const float number = fp4_saved_number(&plan->result.reader, path, index);
    free(path);
    free(operand);
    return number;
}

static fp4_status describe(fp4_export *plan, const fp4_result_row *row, const char *role,
                           int64_t group, fp4_saved_operand *saved, fp4_error *err)
{
    char *path = fp4_operand_path(row, role, group);
    const fp4_status status = fp4_saved_describe(&plan->result.reader, path, saved, err);
    fp4_arena_keep(&plan->arena, saved->source);
    free(path);
    return status;
}

/* An `up` from the gate's own tensor is the other half of a gate_up. */
static fp4_status read_weight(fp4_export *plan, fp4_export_layer *layer, const char *role,
                              int group, fp4_error *err)
{
    fp4_saved_operand saved;
    if (describe(plan, layer->row, role, group, &saved, err)) return FP4_ERR_INPUT;
    if (saved.activation[0] && !layer->activation)
        layer->activation = FP4_PLAN_TEXT(plan, "%s", fp4_make_printable(saved.activation));
    const char *colon = strchr(saved.source, ':'), *name = colon ? colon + 1 : saved.source;
    const int unmarked = layer->row->weight_checksum[0] ? 0 : -1; /* older rows mark nothing */
    fp4_studied_weight *gate = &layer->weights[fp4_max(group, 0)];
    if (strcmp(role, "up") == 0 && gate->name && strcmp(gate->name, name) == 0)
        gate->role = "gate_up";
    else
        layer->weights[layer->weight_count++] =
            (fp4_studied_weight){role,
                                 group,
                                 name,
                                 saved.dims,
                                 saved.transposed ? 1 : unmarked,
                                 saved.interleaved ? 1 : unmarked};
    return FP4_OK;
}

static fp4_status read_weights(fp4_export *plan, fp4_export_layer *layer, fp4_error *err)
{
    static const char *const roles[] = {"weight", "gate", "up", "down"};
    const fp4_result_row *row = layer->row;
    const int groups = (int)fp4_min(fp4_max(row->groups, 1), INT16_MAX);
    layer->weights =
        fp4_arena_array(&plan->arena, groups, FP4_COUNT(roles) * sizeof *layer->weights);
    fp4_status status = FP4_OK;
    for (const char *const *role = roles; !status && role < roles + FP4_COUNT(roles); role++) {
        if (!has_operand(plan, row, *role, -1)) continue;
        const bool per_group = has_operand(plan, row, *role, 0);
        for (int g = 0; !status && g < (per_group ? groups : 1); g++)
            status = read_weight(plan, layer, *role, per_group ? g : -1, err);
    }
    if (status || layer->weight_count > 0) return status;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "it has no saved weights; run the job again with --set 'save=[\"quantized\"]'");
}

static fp4_status read_layer(fp4_export *plan, fp4_export_layer *layer, fp4_error *err)
{
    const fp4_result_row *row = layer->row;
    if (fp4_check_usable(&plan->result, row, err)) return FP4_ERR_INPUT;
    if (!isnan(plan->min_sqnr_db) && isnan(row->metrics.sqnr_db))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it has no output SQNR to hold to --min-sqnr; run it on some tokens, with "
                        "accuracy = true");
    layer->spared = row->metrics.sqnr_db < plan->min_sqnr_db;
    if (layer->spared)
        FP4_NOTE(plan, "%s stays unquantized: %.2f dB", row->layer, row->metrics.sqnr_db);
    fp4_status status = layer->spared ? FP4_OK : read_weights(plan, layer, err);
    char *middle = fp4_operand_path(row, "middle", -1);
    layer->static_middle = fp4_saved_is_static(&plan->result.reader, middle);
    free(middle);
    if (status || layer->spared || !layer->scheme.static_inputs) return status;
    fp4_saved_operand input;
    status = describe(plan, row, "input", has_operand(plan, row, "input", 0) ? 0 : -1, &input, err);
    if (!status && fp4_starts_with(input.source, "random:")) layer->random_input = input.source;
    return status;
}

fp4_status fp4_export_read_layers(fp4_export *plan, fp4_error *err)
{
    double best = -INFINITY;
    for (fp4_export_layer *own = plan->layers; own < plan->layers + plan->layer_count; own++) {
        best = fmax(best, own->row->metrics.sqnr_db);
        if (!read_layer(plan, own, err)) continue;
        fp4_error_prefix(err, "layer %s under %s", own->row->layer, own->row->recipe);
        return FP4_ERR_INPUT;
    }
    if (!(best < plan->min_sqnr_db)) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "no layer reaches %g dB, and the best has %.2f; lower --min-sqnr",
                    plan->min_sqnr_db, best);
}
