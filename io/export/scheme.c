#include "io/export/scheme.h"

#include <stdio.h>

#include "quant/alloc.h"

static const struct {
    const char *name, *format;
    int bits, block;
    unsigned inputs; /* the codings of inputs that some loader multiplies such weights with */
} codings[] = {
    [FP4_CODING_BF16] = {"bf16", NULL, 16, 1},
    [FP4_CODING_NVFP4] = {"NVFP4", "nvfp4-pack-quantized", 4, FP4_NVFP4_BLOCK,
                          1 << FP4_CODING_NVFP4},
    [FP4_CODING_MXFP4] = {"MXFP4", "mxfp4-pack-quantized", 4, FP4_MXFP4_BLOCK,
                          1 << FP4_CODING_MXFP4 | 1 << FP4_CODING_FP8_ROW},
    [FP4_CODING_FP8] = {"FP8", "float-quantized", 8, 1,
                        1 << FP4_CODING_FP8 | 1 << FP4_CODING_FP8_ROW},
    [FP4_CODING_FP8_ROW] = {"FP8 by row", "float-quantized", 8, 1,
                            1 << FP4_CODING_FP8 | 1 << FP4_CODING_FP8_ROW},
};

static fp4_coding coding_of(const fp4_recipe *recipe)
{
    if (fp4_recipe_is_fp4(recipe))
        return recipe->format == FP4_NVFP4 ? FP4_CODING_NVFP4 : FP4_CODING_MXFP4;
    if (recipe->rule == FP4_RULE_NONE) return FP4_CODING_BF16;
    return recipe->rule == FP4_RULE_FP8 ? FP4_CODING_FP8 : FP4_CODING_FP8_ROW;
}

fp4_status fp4_scheme_of(const fp4_result_row *row, fp4_scheme *scheme, fp4_error *err)
{
    /* The oldest results name no recipe for each operand, since they had only built-in ones. */
    const char *names[] = {row->weight_recipe[0] ? row->weight_recipe : row->recipe,
                           row->input_recipe[0] ? row->input_recipe : row->recipe};
    const fp4_recipe *weights = fp4_recipe_find(names[0]), *inputs = fp4_recipe_find(names[1]);
    if (!weights || !inputs)
        return fp4_fail(err, FP4_ERR_INPUT, "recipe %s is not known; use a newer fp4run",
                        names[weights != NULL]);
    *scheme = (fp4_scheme){coding_of(weights), coding_of(inputs),
                           .hadamard = (int)fp4_max(row->hadamard, 0), .recipe = weights};
    scheme->static_inputs = scheme->inputs == FP4_CODING_NVFP4 ||
                            (scheme->inputs == FP4_CODING_FP8 && row->input_amax > 0);
    if (!scheme->weights && (scheme->inputs || scheme->hadamard))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "its weights are not quantized, and then no loader changes the inputs; "
                        "choose another recipe, or `none`");
    if (!scheme->inputs || codings[scheme->weights].inputs >> scheme->inputs & 1) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "it mixes %s weights with %s inputs, which no loader multiplies; give both one "
                    "format, or set inputs = \"none\"",
                    names[0], names[1]);
}

fp4_scheme_text fp4_scheme_name(const fp4_scheme *scheme)
{
    const bool both_fp8 = fp4_coding_is_fp8(scheme->weights) && scheme->inputs;
    fp4_scheme_text name;
    int length = snprintf(name.text, sizeof name.text, "%s W%dA%d%s", codings[scheme->weights].name,
                          codings[scheme->weights].bits, codings[scheme->inputs].bits,
                          !both_fp8                              ? ""
                          : scheme->static_inputs                ? " static"
                          : scheme->inputs == FP4_CODING_FP8_ROW ? " by token"
                                                                 : "");
    if (scheme->hadamard)
        snprintf(name.text + length, sizeof name.text - length, " rotated by %d", scheme->hadamard);
    return name;
}

int fp4_coding_block(fp4_coding coding)
{
    return codings[coding].block;
}

static json_t *operand_json(fp4_coding coding, bool input, bool is_static)
{
    if (!coding) return json_null();
    const bool nv = coding == FP4_CODING_NVFP4;
    /* "local" means that block scales are found at run time, under a stored global scale. */
    json_t *dynamic = input && nv ? json_string("local") : json_boolean(!is_static);
    const char *by_row = input ? "token" : "channel";
    const char *strategy = coding == FP4_CODING_FP8_ROW ? by_row
                           : coding == FP4_CODING_FP8   ? "tensor"
                           : nv                         ? "tensor_group"
                                                        : "group";
    json_t *operand =
        json_pack("{s:i, s:s, s:b, s:s, s:o}", "num_bits", codings[coding].bits, "type", "float",
                  "symmetric", true, "strategy", strategy, "dynamic", dynamic);
    if (fp4_coding_is_fp8(coding)) return operand;
    if (json_object_update_new(operand, json_pack("{s:i, s:s}", "group_size", codings[coding].block,
                                                  "scale_dtype",
                                                  nv ? "torch.float8_e4m3fn" : "torch.uint8")))
        fp4_no_memory();
    return operand;
}

json_t *fp4_scheme_json(const fp4_scheme *scheme)
{
    return json_pack("{s:[], s:s, s:o, s:o}", "targets", "format", codings[scheme->weights].format,
                     "weights", operand_json(scheme->weights, false, true), "input_activations",
                     operand_json(scheme->inputs, true, scheme->static_inputs));
}
