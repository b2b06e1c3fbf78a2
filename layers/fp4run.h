/* libfp4run: linear layers, gated MLPs and blocks of experts with 4-bit weights.
 *
 *   context   a device
 *   weights   packed once, for a recipe and that device
 *   layer     one or two packed weights, and the most tokens that a run may have
 *   run       queues the layer's kernels on your stream, in your workspace
 *
 *   weights   down   the layer computes
 *   plain     none   X * W^T + bias
 *   gated     none   act(X * gate^T + bias) * (X * up^T + bias)
 *   gated     plain  that, rounded to bf16 and quantized, times down^T, plus a bias
 *
 * Matrices are row-major, strides count elements, and weights are [n][k]. "Device memory" is host
 * memory under the cpu back end. Start every struct with its size, and zero what you do not set:
 *
 *   fp4_context_options options = {sizeof options, .backend = "cpu"};
 *
 * A call that fails gives a status other than FP4_OK, says why in *err unless that is NULL, and
 * leaves nothing to free. No call prints, exits, or changes the thread's current device. Any thread
 * may make any call, also on objects that others are using, except that which destroys an object.
 * Destroy layers before their weights and weights before their context, once all runs have ended.
 *
 * The cpu back end runs on OpenMP and OpenBLAS. If those find no memory or no thread for their own
 * use, as under `ulimit -v`, they exit or try again for ever.
 */
#ifndef FP4RUN_H
#define FP4RUN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "quant/types.h"

#ifdef __cplusplus
extern "C" {
#endif

#define FP4_API __attribute__((visibility("default")))

typedef struct fp4_context fp4_context;
typedef struct fp4_weights fp4_weights;
typedef struct fp4_layer fp4_layer;

/* A cudaStream_t or a hipStream_t. The cpu back end ignores it, and returns when it is done. */
typedef void *fp4_stream;

/* As "0.1.0". */
FP4_API const char *fp4_version(void);

/* --- Contexts */

typedef struct {
    size_t size;
    const char *backend; /* "cuda", "hip" or "cpu"; NULL takes the first of these with a device */
    int device;          /* as the vendor's runtime numbers them */
    int threads;         /* for the cpu back end; 0 takes all that the process may use */
    const char *tuning;  /* a file of `fp4run tune` for this kind of device, or NULL */
} fp4_context_options;

/* `options` may be NULL. */
FP4_API fp4_status fp4_context_create(const fp4_context_options *options, fp4_context **context,
                                      fp4_error *err);
FP4_API void fp4_context_destroy(fp4_context *context);

/* The back end that it has taken. */
FP4_API const char *fp4_context_backend(const fp4_context *context);

/* --- Weights */

/* One matrix, in device memory. Give `values`, or `codes` and `scales`, and the same for all. */
typedef struct {
    size_t size;
    int64_t n, k;
    const void *values; /* bf16 */
    int64_t stride;     /* from one row of them to the next; 0 means k */

    /* Rows are padded to whole blocks, which have 16 values in NVFP4 and 32 in MXFP4. */
    const uint8_t *codes;  /* E2M1, two to a byte, with even k in the low nibble */
    const uint8_t *scales; /* one for each block: E4M3 in NVFP4, and E8M0 in MXFP4 */
    float tensor_scale;    /* NVFP4's, by which the values are multiplied */

    float amax;        /* that the tensor scale of `values` comes from; 0 takes their own */
    const float *bias; /* [n], or NULL */

    /* For a GPTQ recipe: tokens like those that the matrix will multiply. There may be none. */
    const void *calibration; /* bf16 [calibration_rows][k] */
    int64_t calibration_rows;
} fp4_weight_matrix;

typedef struct {
    size_t size;
    int groups;                        /* or experts; 0 means 1 */
    const fp4_weight_matrix *matrices; /* [groups], on the host; the gates if there is `up` */
    const fp4_weight_matrix *up;       /* likewise, of the same shapes; or NULL */

    /* Recipes are named as in a job. With stored codes, `recipe` names the format. */
    const char *recipe; /* for the weights; NULL means "nvfp4" */
    const char *inputs; /* for the tokens; NULL takes the same, and "none" leaves them bf16 */
    int hadamard;       /* 0, or the size of a rotation of both: 16, 32, 64 or 128 */
    bool shared_scale;  /* one tensor scale for gate and up */

    bool extreme_inputs; /* choose a kernel for tokens of any size; see FP4_FLAG_EXTREME */
    const char *kernel;  /* a kernel's name or its family's, as "sm90"; NULL takes the fastest */
} fp4_weights_desc;

/* Quantizes and copies the matrices, after what `stream` has queued. It allocates device memory and
 * waits, so it cannot be captured in a graph. Afterwards it needs nothing that `desc` points to.
 * Weights with NaN or Inf are refused. */
FP4_API fp4_status fp4_weights_pack(fp4_context *context, const fp4_weights_desc *desc,
                                    fp4_stream stream, fp4_weights **weights, fp4_error *err);
FP4_API void fp4_weights_destroy(fp4_weights *weights);

/* The FP4_FIT_ bits of all its matrices. */
FP4_API uint32_t fp4_weights_fallbacks(const fp4_weights *weights);

/* --- Layers */

/* How tokens find their group of weights. */
typedef enum {
    FP4_UNGROUPED,   /* there is one */
    FP4_GROUP_SIZES, /* the tokens are sorted by group. Rows after the last group are left alone. */
    FP4_TOP_K,       /* a token names its experts, and their outputs are weighted and added up */
    /* Each group has an input with its own tensor scale, and may have its own n and k. The inputs
     * lie back to back, and so do the outputs. It needs `group_rows`. */
    FP4_SEPARATE_INPUTS,
} fp4_grouping;

/* Spreads the experts of an FP4_TOP_K layer over ranks. Each rank has tokens of its own, whose ids
 * count all experts, and packs only its own experts, in the order of their ids. One that has none
 * packs a single expert of zeros, which tells the shapes and the recipe. All ranks make each run
 * together, also those without tokens, and with the same recipes, static maxima,
 * `extreme_inputs` and `bf16_sums`. Otherwise their calls differ, and they wait for ever. */
typedef struct {
    size_t size;
    int rank, ranks;
    int experts;                 /* of all ranks */
    const int32_t *expert_ranks; /* [experts], on the host */

    /* [ranks], on the host: how many tokens may go to each rank, and come from it. Two ranks must
     * agree on what passes between them. The exchanges have these sizes whatever the routing, and
     * further tokens raise FP4_FLAG_BAD_ROUTING and are left out. NULL means max_tokens for all. */
    const int64_t *most_sent, *most_received;
    bool bf16_sums; /* come back in half the bytes of fp32, with one more rounding */

    /* A run calls these to queue work on its stream, in device memory. A failure that they write
     * into *err becomes the run's FP4_ERR_DEVICE. With one rank they are never called. */
    void *context;
    /* Each buffer has a part for every rank, this one too, back to back. */
    fp4_status (*all_to_all)(void *context, const void *send, const int64_t *send_bytes,
                             void *receive, const int64_t *receive_bytes, fp4_stream stream,
                             fp4_error *err);
    fp4_status (*all_reduce_max)(void *context, float *value, fp4_stream stream, fp4_error *err);
} fp4_exchange;

typedef struct {
    size_t size;
    const fp4_weights *weights, *down; /* `down` may be NULL */
    fp4_activation activation;
    fp4_type output_type;
    int64_t max_tokens;

    fp4_grouping grouping;
    int top_k;
    /* NULL, or on the host each group's rows, as a promise that every run has `max_tokens` tokens
     * and these rows. Hopper's tiles are then scheduled once, here, and the kernels of NVIDIA's
     * libraries need it. */
    const int64_t *group_rows;

    /* Static maxima for NVFP4's tensor scales, which save a pass. With 0, a run finds its own. */
    float input_amax, middle_amax;
    /* In their place, on the host, one for each separate input. These may be NULL. */
    const float *input_amaxes, *middle_amaxes;

    /* May be NULL. With it, `group_rows` are those of this rank's experts, from all ranks. */
    const fp4_exchange *exchange;
} fp4_layer_desc;

/* Only with `group_rows`, static maxima or an exchange does it allocate device memory and wait. The
 * layer refers to the weights and to an exchange's context, and to nothing else that `desc` points
 * to. Many layers may share weights. */
FP4_API fp4_status fp4_layer_create(fp4_context *context, const fp4_layer_desc *desc,
                                    fp4_layer **layer, fp4_error *err);
FP4_API void fp4_layer_destroy(fp4_layer *layer);

/* In bytes, for any run of the layer. */
FP4_API size_t fp4_layer_workspace_size(const fp4_layer *layer);

/* The name of the kernel for `weights` (0) or `down` (1); NULL if there is no such GEMM. */
FP4_API const char *fp4_layer_kernel(const fp4_layer *layer, int gemm);

/* All pointers are to device memory. */
typedef struct {
    size_t size;
    int64_t tokens;
    const void *input;     /* bf16 [tokens][k] */
    void *output;          /* [tokens][n], in the layer's output type */
    int64_t input_stride;  /* 0 means k */
    int64_t output_stride; /* 0 means n */

    const int32_t *group_sizes; /* [groups]; not read if the layer has `group_rows` */
    const void *topk_ids;       /* [tokens][top_k]; -1 marks a slot that is not used */
    const void *topk_weights;   /* likewise; NULL if all are 1 */
    bool ids_are_int64;         /* and otherwise int32 */
    fp4_type topk_weights_type;

    uint32_t *flags; /* gets FP4_FLAG_ bits ORed in, so zero it first; it may be NULL */
} fp4_layer_args;

/* Queues the layer on `stream`. It allocates nothing, waits for nothing and reads nothing back, so
 * it can be captured in a graph, and that replayed with new tokens and new routing. The workspace
 * is device memory with any content, which no other run may use at the same time.
 *
 * The same arguments give the same bits. A token with NaN or Inf disturbs no other. Its own output
 * is NaN, except from the kernels for Blackwell and gfx950, where it may be anything. */
FP4_API fp4_status fp4_layer_run(const fp4_layer *layer, const fp4_layer_args *args,
                                 void *workspace, fp4_stream stream, fp4_error *err);

#ifdef __cplusplus
}
#endif
#endif
