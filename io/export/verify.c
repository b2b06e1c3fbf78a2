/* Checks that the checkpoint has the very weights that were studied. */
#include "io/export/rows.h"
#include "io/export/steps.h"
#include "io/tensor_hash.h"

static fp4_status refuse(const fp4_export *plan, const fp4_export_layer *layer, const char *name,
                         fp4_error *err)
{
    return fp4_fail(
        err, FP4_ERR_INPUT,
        "%s: %s%s is not what layer %s quantized; name the checkpoint that was studied, "
        "or run the job on this one with `run --verify`",
        plan->checkpoint_path, name, layer->weight_count > 1 ? ", or another weight," : "",
        layer->row->layer);
}

/* Ranks that share a stack of experts have hashed it `by_matrix`. */
static fp4_status add_hashes(const fp4_export *plan, const fp4_studied_weight *weight,
                             bool by_matrix, uint64_t *sum, fp4_error *err)
{
    fp4_tensor tensor;
    fp4_status status = fp4_tensor_find(plan->source, weight->name, false, &tensor, err);
    tensor.key = fp4_weight_key(weight->role, (int)fp4_max(weight->group, 0));
    const int64_t total = fp4_dims_count(&tensor.dims);
    fp4_bf16 *values = fp4_calloc(fp4_min(total, FP4_HASHED_PIECE), sizeof *values);
    const int64_t each =
        by_matrix && tensor.dims.rank == 3 && total ? total / tensor.dims.size[0] : total;
    for (int64_t first = 0, count; !status && first < total; first += count) {
        count = fp4_min(FP4_HASHED_PIECE, each - first % each);
        status = plan->source->read(&tensor, first, count, values, err);
        *sum += fp4_hash_piece(&tensor, first, values, count * (int64_t)sizeof *values);
    }
    free(values);
    free(tensor.name);
    return status;
}

static fp4_status compare_checksum(const fp4_export *plan, const fp4_export_layer *layer,
                                   fp4_error *err)
{
    uint64_t sum = 0;
    for (int i = 0; i < layer->weight_count; i++)
        if (add_hashes(plan, &layer->weights[i], layer->row->ranks > 0, &sum, err))
            return FP4_ERR_INPUT;
    if ((int64_t)sum == fp4_hash_parse(layer->row->weight_checksum)) return FP4_OK;
    return refuse(plan, layer, layer->weights->name, err);
}

/* A row of release 0.1.0 has no checksum of its weights. But all its recipes depend on nothing but
 * the weights, so quantizing them again must give the saved bytes. A block's largest value can
 * change and keep its code, so the maximum must agree too, unless it is another matrix's. */
static fp4_status compare_codes(const fp4_export *plan, const fp4_module *module,
                                const fp4_export_matrix *matrix, fp4_error *err)
{
    const bool scaled = module->layer->scheme.weights == FP4_CODING_NVFP4;
    const bool shared = module->layer->row->shared_scale > 0 ||
                        strcmp(matrix->weight->name, module->source.name) != 0;
    float amax = 0;
    fp4_status status = scaled ? fp4_matrix_amax(module, matrix, &amax, err) : FP4_OK;
    bool same = amax == matrix->amax || (shared && amax < matrix->amax);
    fp4_rows saved = fp4_rows_open(module, matrix), again = fp4_rows_open(module, matrix);
    while (!status && same && fp4_rows_next(&saved) && fp4_rows_next(&again)) {
        status = fp4_rows_read_saved(plan, &saved, err);
        if (!status) status = fp4_rows_quantize(&again, matrix->amax, err);
        same = memcmp(saved.codes, again.codes, saved.count * saved.code_bytes) == 0 &&
               memcmp(saved.scales, again.scales, saved.count * saved.scale_bytes) == 0;
    }
    fp4_rows_close(&saved);
    fp4_rows_close(&again);
    return status || same ? status : refuse(plan, module->layer, module->source.name, err);
}

fp4_status fp4_export_verify_source(fp4_export *plan, fp4_error *err)
{
    fp4_status status = FP4_OK;
    for (const fp4_export_layer *own = plan->layers; own < plan->layers + plan->layer_count; own++)
        if (!status && !own->spared && own->row->weight_checksum[0])
            status = compare_checksum(plan, own, err);
    for (const fp4_module *own = plan->modules; own < plan->modules + plan->module_count; own++) {
        if (!own->layer || own->layer->row->weight_checksum[0] ||
            !fp4_recipe_is_fp4(own->layer->scheme.recipe))
            continue;
        for (int i = 0; !status && i < own->matrix_count; i++)
            status = compare_codes(plan, own, &own->matrices[i], err);
    }
    return status;
}
