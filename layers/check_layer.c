/* What makes a layer's description, or a run's arguments, wrong, and the messages for that. */
#include <inttypes.h>

#include "layers/layer.h"

enum { MOST_ROWS = INT32_MAX - 1024 }; /* the router counts them in 32 bits, a block at a time */

static fp4_status check_down(const fp4_weights *weights, const fp4_weights *down, fp4_error *err)
{
    if (weights->spec.sides != 2 || down->spec.sides != 1)
        return fp4_refuse(err,
                          "with `down`, `weights` must be packed with `up`, and `down` without");
    if (weights->groups != down->groups)
        return fp4_refuse(err, "`weights` has %d groups, and `down` %d; they need as many",
                          weights->groups, down->groups);
    for (int g = 0; g < weights->groups; g++) {
        const int64_t n = fp4_extent_of(&weights->conversion.source, g).rows,
                      k = fp4_extent_of(&down->conversion.source, g).k;
        if (n != k)
            return fp4_refuse(
                err, "group %d: down's k is %" PRId64 ", and must be the gate's n, %" PRId64, g, k,
                n);
    }
    return FP4_OK;
}

static fp4_status check_grouping(const fp4_layer_desc *desc, fp4_error *err)
{
    if ((unsigned)desc->grouping > FP4_SEPARATE_INPUTS)
        return fp4_refuse(err, "grouping is %d, which is no fp4_grouping", (int)desc->grouping);
    if (desc->grouping == FP4_UNGROUPED && desc->weights->groups > 1)
        return fp4_refuse(err, "the weights have %d groups; set `grouping`", desc->weights->groups);
    if (desc->grouping == FP4_TOP_K ? desc->top_k < 1 : desc->top_k != 0)
        return fp4_refuse(err, "top_k is %d; give 1 or more with FP4_TOP_K, and otherwise 0",
                          desc->top_k);
    if (desc->grouping == FP4_SEPARATE_INPUTS)
        return desc->group_rows ? FP4_OK
                                : fp4_refuse(err, "FP4_SEPARATE_INPUTS needs `group_rows`");
    if (!desc->weights->one_shape || (desc->down && !desc->down->one_shape))
        return fp4_refuse(err, "the groups differ in shape, which needs FP4_SEPARATE_INPUTS");
    return FP4_OK;
}

static fp4_status check_traffic(const fp4_layer_desc *desc, fp4_error *err)
{
    for (fp4_direction way = FP4_OUT; way <= FP4_IN; way++) {
        int64_t left = MOST_ROWS / desc->top_k;
        for (int rank = 0; rank < desc->exchange->ranks; rank++) {
            const int64_t tokens = fp4_records_with(desc, way, rank);
            if (tokens < 0 || tokens > left)
                return fp4_refuse(err,
                                  "%s, or else max_tokens for each rank, must be 0 or more and add "
                                  "up to at most %d slots",
                                  way == FP4_OUT ? "most_sent" : "most_received", MOST_ROWS);
            left -= tokens;
        }
    }
    return FP4_OK;
}

static fp4_status check_exchange(const fp4_layer_desc *desc, fp4_error *err)
{
    const fp4_exchange *own = desc->exchange;
    const fp4_status status = FP4_CHECK_STRUCT(fp4_exchange, own, err);
    if (status) return status;
    if (desc->grouping != FP4_TOP_K) return fp4_refuse(err, "an exchange needs FP4_TOP_K");
    if (own->rank < 0 || own->rank >= own->ranks || own->ranks > FP4_MAX_GROUPS)
        return fp4_refuse(err, "rank is %d of %d; count from 0, and give up to %d ranks", own->rank,
                          own->ranks, FP4_MAX_GROUPS);
    if (own->experts < 1 || !own->expert_ranks || !own->all_to_all || !own->all_reduce_max)
        return fp4_refuse(err, "an exchange needs `experts`, `expert_ranks` and both callbacks");
    int held = 0;
    for (int expert = 0; expert < own->experts; expert++) {
        const int rank = own->expert_ranks[expert];
        if (rank < 0 || rank >= own->ranks)
            return fp4_refuse(err, "expert_ranks[%d] is %d; give 0 to %d", expert, rank,
                              own->ranks - 1);
        held += rank == own->rank;
    }
    if (fp4_max(held, 1) != desc->weights->groups)
        return fp4_refuse(err, "rank %d has %d experts, and its weights %d groups; pack %d",
                          own->rank, held, desc->weights->groups, (int)fp4_max(held, 1));
    return check_traffic(desc, err);
}

static int64_t widest_row(const fp4_weights *weights)
{
    int64_t widest = 1;
    for (int g = 0; weights && g < weights->groups; g++) {
        const fp4_extent own = fp4_extent_of(&weights->conversion.source, g);
        widest = fp4_max(widest, fp4_max(own.rows, own.k));
    }
    return widest;
}

static fp4_status check_rows(const fp4_layer_desc *desc, fp4_error *err)
{
    const int64_t slots = fp4_max(desc->top_k, 1);
    const int64_t widest = fp4_max(widest_row(desc->weights), widest_row(desc->down));
    const int64_t tokens = fp4_expert_tokens(desc), most = fp4_max(tokens, desc->max_tokens);
    if (desc->max_tokens < 0 || most > MOST_ROWS / slots ||
        most * slots > (FP4_MAX_ELEMENTS << 10) / widest)
        return fp4_refuse(err,
                          "max_tokens is %" PRId64
                          "; a layer takes 0 to %d rows, counting each of a token's experts",
                          desc->max_tokens, MOST_ROWS);
    int64_t left = tokens * slots;
    for (int g = 0; desc->group_rows && g < desc->weights->groups && left >= 0; g++)
        left = desc->group_rows[g] < 0 ? -1 : left - desc->group_rows[g];
    if (!desc->group_rows || left == 0 || (left > 0 && desc->grouping == FP4_TOP_K)) return FP4_OK;
    return fp4_refuse(
        err, "`group_rows` must be 0 or more, and add up to the rows of max_tokens, %" PRId64,
        tokens * slots);
}

static fp4_status check_maxima(const fp4_layer_desc *desc, const fp4_weights *weights,
                               const char *name, float all, const float *each, fp4_error *err)
{
    if (all == 0 && !each) return FP4_OK;
    if (!weights) return fp4_refuse(err, "%s needs `down`", name);
    if (!fp4_recipe_scales_tensors(weights->spec.input_recipe))
        return fp4_refuse(err, "%s: %s has no tensor scale; leave it 0", name,
                          weights->spec.input_recipe->name);
    const int count = each && desc->grouping == FP4_SEPARATE_INPUTS ? weights->groups : 1;
    for (const float *amax = each ? each : &all, *end = amax + count; amax < end; amax++)
        if (!(*amax >= 0 && *amax <= FLT_MAX))
            return fp4_refuse(err, "%s is %g; give a finite number above 0", name, *amax);
    return FP4_OK;
}

fp4_status fp4_check_layer_desc(const fp4_context *context, const fp4_layer_desc *desc,
                                fp4_error *err)
{
    fp4_status status = FP4_CHECK_STRUCT(fp4_layer_desc, desc, err);
    if (status) return status;
    if (!desc->weights)
        return fp4_refuse(err, "`weights` is NULL; pack some with fp4_weights_pack()");
    if (desc->weights->context != context || (desc->down && desc->down->context != context))
        return fp4_refuse(err, "the weights were packed in another context");
    if ((unsigned)desc->activation > FP4_SWIGLU_CLAMPED || (unsigned)desc->output_type > FP4_FP32)
        return fp4_refuse(err, "`activation` or `output_type` is none of its type's values");
    if (desc->down) status = check_down(desc->weights, desc->down, err);
    if (!status) status = check_grouping(desc, err);
    if (!status && desc->exchange) status = check_exchange(desc, err);
    if (!status) status = check_rows(desc, err);
    if (!status)
        status = check_maxima(desc, desc->weights, "input_amax", desc->input_amax,
                              desc->input_amaxes, err);
    if (status) return status;
    return check_maxima(desc, desc->down, "middle_amax", desc->middle_amax, desc->middle_amaxes,
                        err);
}

/* `matters` says whether the run will touch it. */
static fp4_status check_pointer(const char *name, const void *pointer, int size, bool matters,
                                fp4_error *err)
{
    if (matters && !pointer) return fp4_refuse(err, "`%s` is NULL, and this layer needs it", name);
    if ((uintptr_t)pointer % size == 0) return FP4_OK;
    return fp4_refuse(err, "`%s` must be aligned to %d bytes", name, size);
}

static fp4_status check_stride(const fp4_layer *layer, const char *name, int64_t stride,
                               int64_t width, const fp4_kernel *kernel, fp4_error *err)
{
    if (stride == 0 || stride == width) return FP4_OK;
    if (layer->grouping == FP4_SEPARATE_INPUTS || (kernel && kernel->needs_fixed_sizes))
        return fp4_refuse(err, "%s must be 0: this layer's rows have no padding between them",
                          name);
    if (stride > width && stride <= INT32_MAX) return FP4_OK;
    return fp4_refuse(err,
                      "%s is %" PRId64 "; give 0, or from the %" PRId64 " of a row to 2^31 - 1",
                      name, stride, width);
}

static fp4_status check_routing(const fp4_layer *layer, const fp4_layer_args *args, fp4_error *err)
{
    const bool routed = layer->grouping == FP4_TOP_K, sized = layer->grouping == FP4_GROUP_SIZES;
    if ((!routed && (args->topk_ids || args->topk_weights)) || (!sized && args->group_sizes))
        return fp4_refuse(err, "the layer's grouping has no use for that routing; leave it NULL");
    if ((unsigned)args->topk_weights_type > FP4_FP32)
        return fp4_refuse(err, "topk_weights_type is %d, which is no fp4_type",
                          (int)args->topk_weights_type);
    fp4_status status = check_pointer("group_sizes", args->group_sizes, sizeof(int32_t),
                                      sized && !fp4_has_fixed_sizes(layer), err);
    if (!status)
        status = check_pointer("topk_ids", args->topk_ids, args->ids_are_int64 ? 8 : 4,
                               routed && args->tokens > 0, err);
    if (status) return status;
    return check_pointer("topk_weights", args->topk_weights, fp4_type_size(args->topk_weights_type),
                         false, err);
}

fp4_status fp4_check_layer_args(const fp4_layer *layer, const fp4_layer_args *args,
                                const void *workspace, fp4_error *err)
{
    fp4_status status = FP4_CHECK_STRUCT(fp4_layer_args, args, err);
    if (status) return status;
    const int64_t tokens = args->tokens, k = fp4_layer_k(layer), n = fp4_layer_n(layer);
    const int64_t least = fp4_has_fixed_sizes(layer) && !layer->exchange ? layer->max_tokens : 0;
    if (tokens < least || tokens > layer->max_tokens)
        return fp4_refuse(
            err, "tokens is %" PRId64 ", and the layer was created for %" PRId64 " to %" PRId64,
            tokens, least, layer->max_tokens);
    const bool separate = layer->grouping == FP4_SEPARATE_INPUTS;
    const fp4_kernel *last = layer->gemms[layer->gemm_count - 1].gemm.kernel;
    status = check_pointer("workspace", workspace, 1, true, err);
    if (!status)
        status = check_pointer("input", args->input, sizeof(fp4_bf16),
                               tokens > 0 && (k > 0 || separate), err);
    const bool in_vectors = last->needs_fixed_sizes && layer->grouping != FP4_TOP_K;
    if (!status)
        status = check_pointer("output", args->output,
                               in_vectors ? 16 : fp4_type_size(layer->output_type),
                               tokens > 0 && (n > 0 || separate), err);
    if (!status) status = check_pointer("flags", args->flags, sizeof *args->flags, false, err);
    if (!status)
        status = check_stride(layer, "input_stride", args->input_stride, k,
                              layer->gemms->gemm.kernel, err);
    if (!status)
        status = check_stride(layer, "output_stride", args->output_stride, n,
                              layer->grouping == FP4_TOP_K ? NULL : last, err);
    return status ? status : check_routing(layer, args, err);
}
