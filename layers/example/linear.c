/* Packs a linear layer to NVFP4, and runs a token through it. On a GPU, the arrays and the
 * workspace would be device memory. Build it with CMake, or with:
 *   cc linear.c $(pkg-config --cflags --libs fp4run) */
#include <fp4run.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 2, K = 16, ONE = 0x3F80, SIX = 0x40C0 }; /* the last two are bf16 */

int main(void)
{
    const uint16_t w[N][K] = {{SIX, ONE}, {ONE, SIX}}, x[K] = {SIX, ONE};
    float y[N] = {0};
    fp4_error err;
    fp4_context *context = NULL;
    fp4_weights *weights = NULL;
    fp4_layer *layer = NULL;

    const fp4_context_options options = {sizeof options, .backend = "cpu"};
    const fp4_weight_matrix matrix = {sizeof matrix, .n = N, .k = K, .values = w};
    const fp4_weights_desc packing = {sizeof packing, .matrices = &matrix, .recipe = "nvfp4"};
    fp4_status status = fp4_context_create(&options, &context, &err);
    if (!status) status = fp4_weights_pack(context, &packing, NULL, &weights, &err);

    const fp4_layer_desc desc = {sizeof desc, weights, .output_type = FP4_FP32, .max_tokens = 64};
    if (!status) status = fp4_layer_create(context, &desc, &layer, &err);

    void *workspace = status ? NULL : malloc(fp4_layer_workspace_size(layer));
    const fp4_layer_args args = {sizeof args, .tokens = 1, .input = x, .output = y};
    if (!status) status = fp4_layer_run(layer, &args, workspace, NULL, &err);
    status ? fprintf(stderr, "%s\n", err.text) : printf("%.3f %.3f\n", y[0], y[1]);

    free(workspace);
    fp4_layer_destroy(layer);
    fp4_weights_destroy(weights);
    fp4_context_destroy(context);
    return status != FP4_OK;
}
