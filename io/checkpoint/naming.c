#include "io/checkpoint/naming.h"

#include "io/text.h"
#include "quant/alloc.h"

const fp4_linear_naming fp4_linear_namings[] = {
    {"qkv", "self_attn.", {"q_proj", "k_proj", "v_proj"}, "qkv_proj"},
    {"qkv", "self_attn.", {"qkv_proj"}},
    /* Latent attention, as in DeepSeek V2 and V3 */
    {"qkv_a", "self_attn.", {"q_a_proj", "kv_a_proj_with_mqa"}, "fused_qkv_a_proj"},
    {"q_b", "self_attn.", {"q_b_proj"}},
    {"kv_b", "self_attn.", {"kv_b_proj"}},
    {"o", "self_attn.", {"o_proj"}},
    /* DeepSeek V4 */
    {"qkv_a", "attn.", {"wq_a", "wkv"}, "fused_wqa_wkv"},
    {"q_b", "attn.", {"wq_b"}},
    {"o", "attn.", {"wo_b"}},
    /* Linear attention, as in Qwen3-Next and Qwen3.5 */
    {"qkvz", "linear_attn.", {"in_proj_qkv", "in_proj_z"}, "in_proj_qkvz"},
    {"qkvz", "linear_attn.", {"in_proj_qkvz"}},
    {"out", "linear_attn.", {"out_proj"}},
    {NULL, "", {"in_proj_b", "in_proj_a"}, "in_proj_ba"},
    /* Feed-forward blocks */
    {NULL, "", {"gate_proj", "up_proj"}, "gate_up_proj"},
    {NULL, "", {"w1", "w3"}, "gate_up_proj"},
    {0},
};

const fp4_linear_naming *fp4_fusion_of(const char *module)
{
    const char *dot = strrchr(module, '.');
    for (const fp4_linear_naming *row = fp4_linear_namings; row->stem; row++)
        for (const char *const *member = row->members; row->fused && *member; member++)
            if (strcmp(dot ? dot + 1 : module, *member) == 0) return row;
    return NULL;
}

static const fp4_projection_names separate = {
    {"gate_proj.weight", "up_proj.weight", NULL, "down_proj.weight"},
    {"gate_proj.bias", "up_proj.bias", NULL, "down_proj.bias"}};
static const fp4_projection_names numbered = {{"w1.weight", "w3.weight", NULL, "w2.weight"},
                                              {"w1.bias", "w3.bias", NULL, "w2.bias"}};
static const fp4_projection_names fused = {{NULL, NULL, "gate_up_proj.weight", "down_proj.weight"},
                                           {NULL, NULL, "gate_up_proj.bias", "down_proj.bias"}};
static const fp4_projection_names stacked = {{NULL, NULL, "gate_up_proj", "down_proj"},
                                             {NULL, NULL, "gate_up_proj_bias", "down_proj_bias"}};
static const fp4_projection_names granite = {
    {NULL, NULL, "input_linear.weight", "output_linear.weight"}};

/* Experts come first, since a dense block beside them counts as shared. */
const fp4_ffn_naming fp4_ffn_namings[] = {
    {FP4_FFN_PER_EXPERT, "mlp.experts.", &separate},
    {FP4_FFN_PER_EXPERT, "mlp.experts.", &numbered},
    {FP4_FFN_PER_EXPERT, "block_sparse_moe.experts.", &numbered},
    {FP4_FFN_PER_EXPERT, "block_sparse_moe.experts.", &separate},
    {FP4_FFN_PER_EXPERT, "feed_forward.experts.", &separate},
    {FP4_FFN_PER_EXPERT, "ffn.experts.", &numbered},
    {FP4_FFN_PER_EXPERT, "experts.", &separate},
    {FP4_FFN_STACKED, "mlp.experts.", &stacked},
    {FP4_FFN_STACKED, "block_sparse_moe.experts.", &stacked},
    {FP4_FFN_STACKED, "block_sparse_moe.", &granite},
    {FP4_FFN_STACKED, "feed_forward.experts.", &stacked},
    {FP4_FFN_STACKED, "experts.", &stacked},
    {FP4_FFN_DENSE, "mlp.", &separate},
    {FP4_FFN_DENSE, "mlp.", &fused},
    {FP4_FFN_DENSE, "feed_forward.", &separate},
    {FP4_FFN_SHARED, "mlp.shared_expert.", &separate},
    {FP4_FFN_SHARED, "mlp.shared_experts.", &separate},
    {FP4_FFN_SHARED, "feed_forward.shared_expert.", &separate},
    {FP4_FFN_SHARED, "ffn.shared_experts.", &numbered},
    {0},
};

/* `stem` is how the names of the stack's two tensors begin. */
static bool is_transposed(const fp4_checkpoint *checkpoint, const char *stem,
                          const char *const *names)
{
    const fp4_family *family = fp4_family_of(checkpoint->config);
    const fp4_checkpoint_entry *front =
        fp4_checkpoint_find(checkpoint, stem, names[FP4_PROJ_GATE_UP]);
    const fp4_checkpoint_entry *back = fp4_checkpoint_find(checkpoint, stem, names[FP4_PROJ_DOWN]);
    /* FP4 blocks run along K and along the last dimension, so such codes are never transposed. */
    if (!fp4_family_has(family, FP4_TRANSPOSED) || !front || fp4_entry_has_type(front, "U8"))
        return false;
    return !fp4_family_has(family, FP4_EITHER_WAY) || !back ||
           front->tensor->dims.size[1] != 2 * back->tensor->dims.size[2];
}

bool fp4_stack_of(const fp4_checkpoint *checkpoint, const char *name, fp4_stack *stack)
{
    *stack = (fp4_stack){0};
    for (const fp4_ffn_naming *row = fp4_ffn_namings; row->stem && !stack->experts; row++)
        for (int p = FP4_PROJ_GATE_UP; row->kind == FP4_FFN_STACKED && p <= FP4_PROJ_DOWN; p++) {
            const char *end = row->names->weights[p];
            if (!fp4_ends_with(name, end)) continue;
            char *stem = fp4_text("%.*s", (int)(strlen(name) - strlen(end)), name);
            if (fp4_ends_with(stem, row->stem))
                *stack = (fp4_stack){
                    fp4_text("%s%s", stem, fp4_ends_with(stem, "experts.") ? "" : "experts."),
                    p == FP4_PROJ_GATE_UP, is_transposed(checkpoint, stem, row->names->weights)};
            free(stem);
        }
    return stack->experts != NULL;
}

const char *fp4_expert_projection(const fp4_family *family, fp4_projection projection)
{
    return (fp4_family_has(family, FP4_NUMBERED) ? &numbered : &separate)->weights[projection];
}
