/* Takes a block of experts through libfp4run, and prints its outputs. After a failure it prints the
 * message, and tries once more. */
#include <fp4run.h>
#include <stdio.h>

enum { EXPERTS = 2, TOKENS = 2, K = 32, ONE = 0x3F80, HALF = 0x3F00 }; /* the last two are bf16 */

static const uint16_t values[K][K] = {{ONE, HALF}, {HALF, ONE}};
static const float bias[K] = {1};

static fp4_status pack(fp4_context *context, bool gated, fp4_weights **weights, fp4_error *err)
{
    const fp4_weight_matrix one = {sizeof one, .n = K, .k = K, .values = values, .bias = bias};
    const fp4_weight_matrix all[EXPERTS] = {one, one};
    const fp4_weights_desc desc = {sizeof desc, EXPERTS, all, gated ? all : NULL, .hadamard = 16};
    return fp4_weights_pack(context, &desc, NULL, weights, err);
}

static fp4_status run(const fp4_layer *layer, fp4_error *err)
{
    static char workspace[16 << 20];
    const int32_t ids[TOKENS][EXPERTS] = {{0, 1}, {1, -1}};
    float y[TOKENS][K] = {0};
    const fp4_layer_args args = {sizeof args, TOKENS, values, y, .topk_ids = ids};
    if (fp4_layer_workspace_size(layer) > sizeof workspace) return FP4_ERR_INPUT;
    const fp4_status status = fp4_layer_run(layer, &args, workspace, NULL, err);
    if (!status) printf("%g %g\n", y[0][0], y[1][1]);
    return status;
}

static fp4_status try_once(void)
{
    fp4_error err = {""};
    fp4_context *context = NULL;
    fp4_weights *front = NULL, *down = NULL;
    fp4_layer *layer = NULL;
    const fp4_context_options options = {sizeof options, .backend = "cpu", .threads = 1};
    fp4_status status = fp4_context_create(&options, &context, &err);
    if (!status) status = pack(context, true, &front, &err);
    if (!status) status = pack(context, false, &down, &err);
    const fp4_layer_desc desc = {.size = sizeof desc,
                                 .weights = front,
                                 .down = down,
                                 .output_type = FP4_FP32,
                                 .max_tokens = TOKENS,
                                 .grouping = FP4_TOP_K,
                                 .top_k = EXPERTS,
                                 .middle_amax = 4};
    if (!status) status = fp4_layer_create(context, &desc, &layer, &err);
    if (!status) status = run(layer, &err);
    if (status) puts(err.text);
    fp4_layer_destroy(layer);
    fp4_weights_destroy(down);
    fp4_weights_destroy(front);
    fp4_context_destroy(context);
    return status;
}

int main(void)
{
    if (try_once() == FP4_OK) return 0;
    return try_once() != FP4_OK;
}
