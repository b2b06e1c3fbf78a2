/* Writes a checkpoint in compressed-tensors' format, from a result file and the checkpoint that its
 * job read. checkpoint.c, layers.c and weights.c decide what goes where; the other files write
 * it. */
#ifndef FP4_IO_EXPORT_EXPORT_H
#define FP4_IO_EXPORT_EXPORT_H

#include "io/arena.h"
#include "io/new_folder.h"
#include "io/result/quantized.h"
#include "io/result/standing.h"
#include "io/safetensors/safetensors.h"

/* A linear module's weight that is exported. */
typedef struct {
    fp4_saved_operand saved;
    const fp4_result_row *row;
    const char *module;       /* the tensor's name without ".weight" */
    float input_global_scale; /* 0 if there is none to write */
} fp4_packed_weight;

/* A tensor of the original checkpoint. */
typedef struct {
    const fp4_safetensors *file;
    const fp4_safetensor *tensor;
    fp4_packed_weight *packed; /* NULL if it is copied as it is */
} fp4_original_tensor;

typedef struct {
    const char *result_path, *checkpoint_path;
    const char *recipe; /* NULL to take the result's only recipe */
    double min_sqnr_db; /* NaN for no limit */
    /* Called for each file beside the weights that is not copied because of its size. */
    void (*on_file_too_large)(const char *path, int64_t bytes);

    json_t *config;
    fp4_safetensors *shards;
    int shard_count;
    fp4_original_tensor *originals; /* sorted by name */
    int original_count;

    fp4_results result;
    /* The layers to export, and those that stay unquantized because they are below min_sqnr_db. */
    const fp4_result_row **layers, **spared;
    int layer_count, spared_count;
    fp4_format format;
    bool quantizes_inputs;
    int weight_count, expert_count;
    int split_scales; /* how many pairs of gate and up have different tensor scales */

    int64_t bytes; /* of the tensors that were written */
    fp4_arena arena;
} fp4_export;

/* Writes the new checkpoint as the folder `path`. The caller sets the fields down to
 * `on_file_too_large` and zeroes the rest, and calls fp4_export_free() whatever the status. */
fp4_status fp4_export_run(fp4_export *plan, const char *path, fp4_error *err);
void fp4_export_free(fp4_export *plan);

/* Whether a loader of the checkpoint quantizes inputs with the same scales as this recipe does,
 * apart from the last bit. */
bool fp4_loader_matches_recipe(const char *recipe);

/* The steps of fp4_export_run(), in their order. */
fp4_status fp4_export_choose_layers(fp4_export *plan, fp4_error *err);
fp4_status fp4_export_open_checkpoint(fp4_export *plan, fp4_error *err);
fp4_status fp4_export_match_weights(fp4_export *plan, fp4_error *err);
fp4_status fp4_export_write_shards(fp4_export *plan, const fp4_new_folder *folder, fp4_error *err);
fp4_status fp4_export_write_config(const fp4_export *plan, const fp4_new_folder *folder,
                                   fp4_error *err);
fp4_status fp4_export_copy_small_files(const fp4_export *plan, const fp4_new_folder *folder,
                                       fp4_error *err);

/* NULL if the checkpoint has no tensor of that name. */
fp4_original_tensor *fp4_export_find(const fp4_export *plan, const char *name);

/* The length of the module's name if this is a matrix called MODULE.weight, and otherwise 0. */
int fp4_module_length(const fp4_safetensor *tensor);

/* Writes a weight's codes and scales at their offsets, and fails if they do not come from the
 * checkpoint's values. */
fp4_status fp4_export_write_weight(const fp4_export *plan, const fp4_original_tensor *original,
                                   const fp4_new_file *file, int64_t codes_at, int64_t scales_at,
                                   fp4_error *err);

/* Converts our `tensor_scale`, a factor, into compressed-tensors' global scale, a divisor. */
float fp4_global_scale(float tensor_scale, float amax);

#endif
