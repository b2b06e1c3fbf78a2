#include "runner/job/settings.h"

enum {
    PLAIN = 1 << FP4_GEMM | 1 << FP4_GROUPED_GEMM,
    MLP = 1 << FP4_MLP,
    GATED = 1 << FP4_DUAL_GEMM | MLP
};

static const struct {
    const char *name;
    unsigned ops;
    bool required;
    const char *instead; /* a setting that takes its place */
} rules[] = {
    {"weight", PLAIN, true},
    {"gate", GATED, true, "gate_up"},
    {"up", GATED, true, "gate_up"},
    {"down", MLP, true},
    {"gate_up", GATED},
    {"gate_up_order", GATED},
    {"activation", GATED},
    {"bias", PLAIN},
    {"gate_bias", GATED, false, "gate_up_bias"},
    {"up_bias", GATED, false, "gate_up_bias"},
    {"gate_up_bias", GATED},
    {"down_bias", MLP},
};

static const config_setting_t *find_setting(const fp4_settings *layer, const char *name)
{
    return name ? config_setting_get_member(layer->source, name) : NULL;
}

static void check_rule(fp4_diagnostics *diagnostics, const fp4_settings *layer, int i)
{
    static const char *const takes[] = {"`weight`", "`weight`", "`gate` and `up`, or `gate_up`",
                                        "`gate` and `up`, or `gate_up`, and `down`"};
    const config_setting_t *setting = find_setting(layer, rules[i].name);
    const char *name = rules[i].name, *op = fp4_op_names[layer->op];
    const bool usable = rules[i].ops >> layer->op & 1,
               replaced = find_setting(layer, rules[i].instead);
    /* --set adds a setting to every layer, so a choice that the layer's op does not use is
     * ignored. */
    const bool harmless =
        setting && fp4_is_override(setting) && fp4_option_find(name, FP4_IN_LAYER)->choices;
    if (setting && !usable && !harmless)
        fp4_diagnose(diagnostics, setting,
                     "op %s takes %s, and has no %s; remove it, or change the op", op,
                     takes[layer->op], name);
    else if (setting && replaced)
        fp4_diagnose(diagnostics, setting, "`%s` holds `%s` too; keep one", rules[i].instead, name);
    else if (!setting && usable && rules[i].required && !replaced)
        fp4_diagnose(diagnostics, layer->source, "`%s` is missing; op %s takes %s", name, op,
                     takes[layer->op]);
}

static void check_exchange(fp4_diagnostics *diagnostics, const fp4_settings *layer)
{
    if (layer->distribute != FP4_EXPERTS || !layer->topk_ids) return;
    if (layer->timing.duration > 0)
        fp4_diagnose(diagnostics, layer->source,
                     "a `duration` cannot run under distribute = \"experts\"; remove one of them");
    if (layer->estimate.ranks && layer->estimate.bandwidth == 0)
        fp4_diagnose(diagnostics, layer->source, "the estimate's bandwidth is 0; give it in GB/s");
}

bool fp4_check_operands(fp4_diagnostics *diagnostics, const fp4_settings *layer)
{
    const long before = diagnostics->reported;
    for (int i = 0; i < FP4_COUNT(rules); i++) check_rule(diagnostics, layer, i);
    check_exchange(diagnostics, layer);
    if (layer->topk_weights && !layer->topk_ids)
        fp4_diagnose(diagnostics, find_setting(layer, "topk_weights"),
                     "`topk_weights` weigh the slots of `topk_ids`; add that");
    for (int r = 0; r < layer->recipe_count; r++)
        if ((layer->recipes[r].input_amax == FP4_CALIBRATED ||
             (layer->recipes[r].middle_amax == FP4_CALIBRATED && layer->op == FP4_MLP)) &&
            !layer->calibration && !layer->recipes[r].weights->fitted)
            fp4_diagnose(diagnostics, layer->source,
                         "recipe \"%s\" is calibrated; give the layer a `calibration` tensor",
                         layer->recipes[r].name);
    return diagnostics->reported == before;
}
