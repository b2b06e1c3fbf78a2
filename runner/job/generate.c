#include "runner/job/generate.h"

#include "io/text.h"

enum { RANDOM_TOKENS = 512 };

/* A block becomes one mlp layer (WHOLE). If the input of its down projection was captured too, it
 * becomes a dual_gemm (FRONT) and a gemm (BACK) instead. */
typedef enum { WHOLE, FRONT, BACK, ENTRY_KINDS } entry_kind;

static const char *const proj_settings[] = {"gate", "up", "gate_up", "down"};

static void put_path(FILE *out, const char *setting, const char *path)
{
    fprintf(out, "%s = \"", setting);
    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        fprintf(out, *c == '"' || *c == '\\' || *c < ' ' ? "\\x%02x" : "%c", *c);
    fputs("\";", out);
}

static void put_inputs(FILE *out, const fp4_model_layout *layout, const fp4_ffn *block,
                       entry_kind which)
{
    const fp4_model_config *model = &layout->model;
    const bool routed = block->naming->routed;
    if (!layout->activations) {
        fprintf(out, "\n    input = \"random:%dx%d\";", RANDOM_TOKENS * (routed ? model->top_k : 1),
                model->hidden);
        if (routed) fprintf(out, " rows = { groups = %d; skew = 1.0; };", model->experts);
        return;
    }
    fprintf(out, "\n    input = \"x:/layers/{i}%s/%s\";", fp4_capture_subgroup(block->naming),
            which == BACK ? "middle" : "input");
    if (fp4_naming_is_per_expert(block->naming)) fprintf(out, " groups = %d;", model->experts);
    if (routed) fputs("\n    topk_ids = \"x:/layers/{i}/topk_ids\";", out);
    if (block->has_topk_weights) fputs(" topk_weights = \"x:/layers/{i}/topk_weights\";", out);
}

static void put_weights(FILE *out, const fp4_model_layout *layout, const fp4_ffn *block,
                        entry_kind which)
{
    const fp4_ffn_naming *naming = block->naming;
    const char *format = NULL;
    for (int proj = 0; proj < FP4_PROJ_COUNT; proj++) {
        const bool wanted = which == WHOLE || (which == BACK) == (proj == FP4_PROJ_DOWN);
        if (!wanted || !naming->weights[proj]) continue;
        const char *setting = which == BACK ? "weight" : proj_settings[proj];
        fprintf(out, "\n    %s = \"w:%s{i}.%s%s\";", setting, layout->prefix, naming->stem,
                naming->weights[proj]);
        if (block->biased[proj])
            fprintf(out, "\n    %s%s = \"w:%s{i}.%s%s\";", which == BACK ? "" : setting,
                    which == BACK ? "bias" : "_bias", layout->prefix, naming->stem,
                    naming->biases[proj]);
        if (fp4_stored_size(block->stored[proj]) == 0)
            format = fp4_stored_name(block->stored[proj]);
    }
    if (naming->weights[FP4_PROJ_GATE_UP])
        fprintf(out, "\n    gate_up_order = \"%s\"; transposed = %s;",
                layout->model.family->gate_up_order, block->transposed ? "true" : "false");
    if (format)
        fprintf(
            out,
            "\n    # Already quantized: these run with their own bytes.\n    recipes = [\"%s\"];",
            format);
}

/* The settings of a layer apart from its name and `each`, which the caller frees. Returns NULL if
 * the block has no layer of this kind. */
static char *layer_body(const fp4_model_layout *layout, const fp4_ffn *block, entry_kind which)
{
    static const char *const ops[] = {[WHOLE] = "mlp", [FRONT] = "dual_gemm", [BACK] = "gemm"};
    if (block->has_middle == (which == WHOLE)) return NULL;
    char *text;
    size_t size;
    FILE *out = fp4_open_text(&text, &size);
    fprintf(out, "op = \"%s\";", ops[which]);
    if (which != BACK) fprintf(out, " activation = \"%s\";", layout->model.activation);
    put_inputs(out, layout, block, which);
    put_weights(out, layout, block, which);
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

static const char *layer_name(const fp4_ffn_naming *naming, entry_kind which)
{
    static const char *const names[][ENTRY_KINDS] = {{"mlp", "ffn", "down"},
                                                     {"shared_mlp", "shared_ffn", "shared_down"}};
    return naming->routed ? "moe" : names[naming->shared][which];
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
                layer_name(layout->blocks[i / ENTRY_KINDS].naming, i % ENTRY_KINDS));
        put_each(out, layers, alike);
        fprintf(out, " %s }", bodies[i]);
        free(bodies[i]);
    }
    fputs("\n);\n", out);
    free(layers);
    free(bodies);
}

static void put_head(FILE *out, const fp4_model_layout *layout, const fp4_job_paths *paths)
{
    const fp4_model_config *model = &layout->model;
    fprintf(out, "# The feed-forward blocks of a %s model: %s, hidden size %d", model->type,
            fp4_format_count(model->layers, "layer").text, model->hidden);
    if (model->experts) fprintf(out, ", top %d of %d experts", model->top_k, model->experts);
    fputs(".\n", out);
    if (!layout->activations)
        fputs("# The inputs are Gaussian and any routing is drawn, so only the weights' errors are "
              "the model's.\n# For real ones, run scripts/capture.py with --activations-only.\n",
              out);
    fputs("\n# Paths are relative to this file.\n", out);
    put_path(out, "output", paths->output);
    put_path(out, "\ninputs = {\n  w", paths->weights);
    if (paths->activations) put_path(out, "\n  x", paths->activations);
    fputs(
        "\n};\n\n# Every layer runs under every recipe. Others are \"nvfp4-4over6\", \"fp8\", and "
        "groups such as\n# { name = \"rotated\"; base = \"mxfp4\"; hadamard = 32; }.\n"
        "recipes = ( \"nvfp4\", \"mxfp4\" );\n\n"
        "# `fp4run export` needs \"quantized\"; \"output\" keeps the outputs; [] only the "
        "figures.\n",
        out);
    fprintf(out, "save = [%s];\n\n", layout->activations ? "\"quantized\"" : "");
}

static void put_left_out(FILE *out, const fp4_model_layout *layout)
{
    const fp4_checkpoint *all = fp4_checkpoint_of(layout->weights);
    const char *heading =
        "\n# Left out. A matrix [N, K] can be added as a layer with op \"gemm\".\n";
    for (int i = 0; i < all->count; i++) {
        if (!fp4_layout_omits(layout, i)) continue;
        const fp4_safetensor *tensor = all->entries[i].tensor;
        char *line =
            fp4_text("%s  %s %s", tensor->name, tensor->dtype, fp4_dims_format(&tensor->dims).text);
        fprintf(out, "%s#   %s\n", heading, fp4_make_printable(line));
        free(line);
        heading = "";
    }
}

char *fp4_generate_job(const fp4_model_layout *layout, const fp4_job_paths *paths)
{
    char *text;
    size_t size;
    FILE *out = fp4_open_text(&text, &size);
    put_head(out, layout, paths);
    put_layers(out, layout);
    put_left_out(out, layout);
    fp4_close_text(out);
    return text;
}
