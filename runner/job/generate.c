#include "runner/job/generate.h"

#include "io/text.h"

enum { RANDOM_TOKENS = 512 };

/* A feed-forward block becomes one mlp layer (WHOLE), or else a dual_gemm (FRONT) and a gemm
 * (BACK). A linear layer is only a BACK. */
typedef enum { WHOLE, FRONT, BACK, ENTRY_KINDS } entry_kind;

static const char *const proj_settings[] = {"gate", "up", "gate_up", "down"};

static void put_path(FILE *out, const char *setting, const char *path)
{
    fprintf(out, "%s = \"", setting);
    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        fprintf(out, *c == '"' || *c == '\\' || *c < ' ' ? "\\x%02x" : "%c", *c);
    fputs("\";", out);
}

/* The weight whose input is the layer's. */
static const fp4_model_weight *first_weight(const fp4_model_block *block, entry_kind which)
{
    const fp4_model_weight *weight = &block->weights[which == BACK ? FP4_PROJ_DOWN : 0];
    while (!weight->name) weight++;
    return weight;
}

/* A dense block is split if its middle was captured, so that each half gets its own figures, and if
 * its down projection needs a treatment of its own. */
static bool has_entry(const fp4_model_block *block, entry_kind which)
{
    if (block->linear || fp4_is_routed(block)) return which == (block->linear ? BACK : WHOLE);
    const fp4_model_weight *front = first_weight(block, FRONT), *down = first_weight(block, BACK);
    const bool packed = !fp4_stored_size(front->stored) || !fp4_stored_size(down->stored);
    const bool alike =
        front->stored == down->stored &&
        (down->stored != FP4_STORED_NVFP4 || front->has_input_scale == down->has_input_scale);
    const bool split = block->has_middle || down->has_pre_quant_scale || (packed && !alike);
    return split != (which == WHOLE);
}

static void put_inputs(FILE *out, const fp4_model_layout *layout, const fp4_model_block *block,
                       entry_kind which)
{
    const fp4_model_config *model = &layout->model;
    const bool routed = fp4_is_routed(block), is_middle = which == BACK && !block->linear;
    if (!layout->activations || (is_middle && !block->has_middle)) {
        fprintf(out, "\n    input = \"random:%dx%lld\";",
                RANDOM_TOKENS * (routed ? model->top_k : 1),
                (long long)(which == BACK ? first_weight(block, BACK)->k : model->hidden));
        if (routed) fprintf(out, " rows = { groups = %d; skew = 1.0; };", model->experts);
        return;
    }
    const char *tensor = is_middle ? "middle" : "input";
    fprintf(out, "\n    input = \"x:/layers/{i}%s/%s\";", block->captured, tensor);
    if (block->has_calibration)
        fprintf(out, "\n    calibration = \"x:/layers/{i}%s/%s_calibration\";", block->captured,
                tensor);
    if (block->kind == FP4_FFN_PER_EXPERT) fprintf(out, " groups = %d;", model->experts);
    if (routed) fputs("\n    topk_ids = \"x:/layers/{i}/topk_ids\";", out);
    if (block->has_topk_weights) fputs(" topk_weights = \"x:/layers/{i}/topk_weights\";", out);
}

static void put_weights(FILE *out, const fp4_model_layout *layout, const fp4_model_block *block,
                        entry_kind which)
{
    for (int proj = 0; proj < FP4_PROJ_COUNT; proj++) {
        const fp4_model_weight *own = &block->weights[proj];
        if (!own->name || (which != WHOLE && (which == BACK) != (proj == FP4_PROJ_DOWN))) continue;
        const char *setting = which == BACK ? "weight" : proj_settings[proj];
        fprintf(out, "\n    %s = \"w:%s{i}.%s\";", setting, layout->prefix, own->name);
        if (own->bias)
            fprintf(out, "\n    %s%s = \"w:%s{i}.%s\";", which == BACK ? "" : setting,
                    which == BACK ? "bias" : "_bias", layout->prefix, own->bias);
    }
    if (which != BACK && block->weights[FP4_PROJ_GATE_UP].name)
        fprintf(out, "\n    gate_up_order = \"%s\"; transposed = %s;",
                fp4_family_has(layout->model.family, FP4_ALTERNATING) ? "interleaved" : "halves",
                block->transposed ? "true" : "false");
}

static void put_mxfp4_recipe(FILE *out, const char *inputs)
{
    if (inputs && strcmp(inputs, "mxfp4") != 0)
        fprintf(out, "( { name = \"mxfp4\"; base = \"mxfp4\"; inputs = \"%s\"; } );", inputs);
    else
        fputs("[\"mxfp4\"];", out);
}

/* Weights in FP4 run with their own bytes. NVFP4 is served with the input scale beside the weight
 * or, for want of one, with inputs in bf16. */
static void put_own_recipe(FILE *out, const fp4_model_layout *layout, const fp4_model_block *block,
                           entry_kind which)
{
    const fp4_model_weight *weight = first_weight(block, which);
    if (fp4_stored_size(weight->stored) > 0) return;
    fputs("\n    # Already quantized: these run with their own bytes.\n    recipes = ", out);
    if (weight->stored == FP4_STORED_MXFP4) {
        put_mxfp4_recipe(out, layout->mxfp4_inputs);
        return;
    }
    fprintf(out, "( { name = \"nvfp4\"; base = \"nvfp4\"; %s;",
            weight->has_input_scale ? "input_amax = \"checkpoint\"" : "inputs = \"none\"");
    if (which == WHOLE && weight->has_input_scale && first_weight(block, BACK)->has_input_scale)
        fputs("\n                  middle_amax = \"checkpoint\";", out);
    fputs(" } );", out);
}

/* The settings of a layer apart from its name and `each`, which the caller frees. Returns NULL if
 * the block has no layer of this kind. */
static char *layer_body(const fp4_model_layout *layout, const fp4_model_block *block,
                        entry_kind which)
{
    static const char *const ops[] = {[WHOLE] = "mlp", [FRONT] = "dual_gemm", [BACK] = "gemm"};
    if (!has_entry(block, which)) return NULL;
    char *text;
    size_t size;
    FILE *out = fp4_open_text(&text, &size);
    fprintf(out, "op = \"%s\";", ops[which]);
    if (which != BACK) fprintf(out, " activation = \"%s\";", layout->model.activation);
    put_inputs(out, layout, block, which);
    put_weights(out, layout, block, which);
    put_own_recipe(out, layout, block, which);
    fp4_close_text(out);
    return text;
}

static void put_each(FILE *out, const int *layers, int count)
{
    if (layers[count - 1] - layers[0] == count - 1) {
        fprintf(out, "each = { i = \"%d..%d\"; };", layers[0], layers[count - 1]);
        return;
    }
    for (int i = 0; i < count; i++)
        fprintf(out, "%s%d", i == 0 ? "each = { i = [" : i % 16 ? ", " : ",\n      ", layers[i]);
    fputs("]; };", out);
}

static const char *layer_name(const fp4_model_block *block, entry_kind which)
{
    static const char *const names[][ENTRY_KINDS] = {{"mlp", "ffn", "down"},
                                                     {"shared_mlp", "shared_ffn", "shared_down"}};
    if (block->linear) return block->linear;
    return fp4_is_routed(block) ? "moe" : names[block->kind == FP4_FFN_SHARED][which];
}

/* Layers that differ only in their number become one entry. */
static void put_layers(FILE *out, const fp4_model_layout *layout)
{
    const int count = layout->block_count * ENTRY_KINDS;
    char **bodies = fp4_calloc(count, sizeof *bodies);
    int *layers = fp4_calloc(count, sizeof *layers), entries = 0;
    for (int i = 0; i < count; i++)
        bodies[i] = layer_body(layout, &layout->blocks[i / ENTRY_KINDS], i % ENTRY_KINDS);
    for (int i = 0; i < count; i++) {
        if (!bodies[i]) continue;
        int alike = 0;
        layers[alike++] = layout->blocks[i / ENTRY_KINDS].layer;
        for (int j = i + 1; j < count; j++) {
            if (!bodies[j] || strcmp(bodies[i], bodies[j]) != 0) continue;
            layers[alike++] = layout->blocks[j / ENTRY_KINDS].layer;
            free(bodies[j]);
            bodies[j] = NULL;
        }
        fprintf(out, "%s\n  { name = \"%s{i}\"; ", entries++ ? "," : "layers = (",
                layer_name(&layout->blocks[i / ENTRY_KINDS], i % ENTRY_KINDS));
        put_each(out, layers, alike);
        fprintf(out, " %s }", bodies[i]);
        free(bodies[i]);
    }
    fputs("\n);\n", out);
    free(layers);
    free(bodies);
}

static void put_caveats(FILE *out, const fp4_model_layout *layout)
{
    const fp4_family *family = layout->model.family;
    if (!layout->activations)
        fputs("# The inputs are Gaussian and any routing is drawn, so only the weights' errors are "
              "the model's.\n# For real ones, which an export of NVFP4 needs, run "
              "`fp4run capture`.\n",
              out);
    if (!layout->mxfp4_inputs)
        fputs("# These MXFP4 weights get MXFP4 inputs, but config.json gives some of them others.\n"
              "# Give those a recipe such as\n"
              "# { name = \"w4a8\"; base = \"mxfp4\"; inputs = \"fp8-token\"; }.\n",
              out);
    if (fp4_family_has(family, FP4_LIMITED))
        fputs("# The model clamps gate and up to its `swiglu_limit`, and these layers do not.\n# "
              "So it cannot be exported.\n",
              out);
    if (fp4_family_has(family, FP4_OWN_MXFP4))
        fputs(
            "# Loaders take its experts only in MXFP4, and the rest then in bf16. So export with\n"
            "# --recipe none --recipe 'moe*=mxfp4'.\n",
            out);
}

/* Whether that half of some block is not in FP4 already, and so takes the job's recipes. */
static bool has_unpacked(const fp4_model_layout *layout, entry_kind which)
{
    for (const fp4_model_block *own = layout->blocks; own < layout->blocks + layout->block_count;
         own++)
        if ((which == BACK || !own->linear) &&
            fp4_stored_size(first_weight(own, which)->stored) > 0)
            return true;
    return false;
}

static void put_head(FILE *out, const fp4_model_layout *layout, const fp4_job_paths *paths)
{
    const fp4_model_config *model = &layout->model;
    fprintf(out, "# A %s model: %s, hidden size %d", model->type,
            fp4_format_count(model->layers, "layer").text, model->hidden);
    if (model->experts) fprintf(out, ", top %d of %d experts", model->top_k, model->experts);
    fputs(".\n", out);
    put_caveats(out, layout);
    fputs("\n# Paths are relative to this file.\n", out);
    put_path(out, "output", paths->output);
    put_path(out, "\ninputs = {\n  w", paths->weights);
    if (paths->activations) put_path(out, "\n  x", paths->activations);
    fputs("\n};\n\n", out);
    if (has_unpacked(layout, BACK) || has_unpacked(layout, FRONT))
        fputs("# Every layer runs under every recipe. Others are \"nvfp4-4over6\", \"fp8\", and "
              "groups such as\n# { name = \"w4a16\"; base = \"nvfp4\"; inputs = \"none\"; }.\n"
              "recipes = ( \"nvfp4\", \"mxfp4\" );\n",
              out);
    if (has_unpacked(layout, FRONT))
        fputs("shared_scale = true;  # as in a server, which fuses gate and up\n", out);
    fputs("\n# `fp4run export` needs \"quantized\"; \"output\" keeps the outputs; [] only the "
          "figures.\n# `fp4run check` says beforehand what cannot be exported.\n",
          out);
    fprintf(out, "save = [%s];\n\n", layout->activations ? "\"quantized\"" : "");
}

static void put_left_out(FILE *out, const fp4_left_out *kind)
{
    if (kind->name)
        fputs("\n# Left out. A matrix [N, K] can be added as a layer with op \"gemm\".\n", out);
    for (; kind->name; kind++) {
        char *line = fp4_text("%s  %s %s", kind->name, kind->first->dtype,
                              fp4_dims_format(&kind->first->dims).text);
        fprintf(out, "#   %s", fp4_make_printable(line));
        fprintf(out, kind->count > 1 ? ", %d of them\n" : "\n", kind->count);
        free(line);
    }
}

char *fp4_generate_job(const fp4_model_layout *layout, const fp4_job_paths *paths)
{
    char *text;
    size_t size;
    FILE *out = fp4_open_text(&text, &size);
    put_head(out, layout, paths);
    put_layers(out, layout);
    put_left_out(out, layout->left_out);
    fp4_close_text(out);
    return text;
}
