#include "runner/plan/foresee.h"

#include "runner/plan/item.h"

const char *fp4_exportable_folder(const fp4_layer_plan *layer)
{
    const fp4_source *source = layer->arguments[FP4_GATE].tensors->source;
    const fp4_checkpoint *checkpoint = fp4_checkpoint_of(source);
    for (fp4_role role = FP4_UP; role <= FP4_DOWN; role++)
        if (layer->arguments[role].count && layer->arguments[role].tensors->source != source)
            return NULL;
    const bool saves = layer->settings->save & FP4_SAVE_QUANTIZED;
    return saves && checkpoint && checkpoint->config ? source->path : NULL;
}

const char *fp4_layer_activation(const fp4_layer_plan *layer)
{
    static const char *const names[] = {[FP4_SILU] = "silu",
                                        [FP4_GELU_TANH] = "gelu_tanh",
                                        [FP4_SWIGLU_CLAMPED] = "swiglu_clamped"};
    return layer->gemms[0].sides == 2 ? names[layer->settings->activation] : NULL;
}

static void describe_layer(fp4_export *wish, const fp4_layer_plan *from, fp4_export_layer *layer)
{
    const fp4_argument *input = &from->arguments[FP4_INPUT];
    if (input->tensors->source == fp4_random_source()) layer->random_input = input->references[0];
    layer->activation = fp4_layer_activation(from);
    layer->weights = fp4_arena_array(&wish->arena, from->group_count,
                                     (FP4_DOWN - FP4_INPUT) * sizeof *layer->weights);
    for (fp4_role role = FP4_GATE; role <= FP4_DOWN; role++) {
        const fp4_argument *own = &from->arguments[role];
        for (int t = 0; t < own->count && !own->second; t++)
            layer->weights[layer->weight_count++] = (fp4_studied_weight){
                own->setting,         own->per_group ? t : -1,
                own->tensors[t].name, fp4_argument_dims(own, t),
                own->transposed,      from->settings->gate_up_order == FP4_INTERLEAVED};
    }
}

fp4_status fp4_foresee_export(const fp4_job_plan *plan, fp4_export *wish, fp4_error *err)
{
    fp4_result_row *rows = fp4_arena_array(&wish->arena, plan->item_count, sizeof *rows);
    for (int64_t i = 0; i < plan->item_count; i++) {
        fp4_item_row(&plan->items[i], &rows[i]);
        if (plan->items[i].recipe->input_amax) rows[i].input_amax = 1; /* static, of any size */
    }
    if (fp4_export_choose(wish, rows, plan->item_count, err)) return FP4_ERR_INPUT;
    for (fp4_export_layer *own = wish->layers; own < wish->layers + wish->layer_count; own++) {
        const fp4_item *item = &plan->items[own->row - rows];
        const fp4_layer_plan *from = item->layer;
        const char *folder = fp4_exportable_folder(from);
        if (!wish->checkpoint_path) wish->checkpoint_path = folder;
        if (!folder || folder != wish->checkpoint_path)
            return fp4_fail(err, FP4_ERR_INPUT,
                            "layer %s needs save = [\"quantized\"], and all weights from the "
                            "folder of the one model",
                            own->row->layer);
        describe_layer(wish, from, own);
        own->static_middle = from->gemm_count > 1 && item->recipe->middle_amax;
    }
    return fp4_export_assess(wish, err);
}
