/* Writes a checkpoint that servers load, from a result file and the checkpoint that its job read.
 *
 *   rows --choose.c--> layers --modules.c--> modules --fusion.c, scales.c--> one scheme and scale
 *   for what a server fuses --shards.c, pack.c, config.c, small_files.c--> the new folder
 *
 * The steps up to the schemes need no finished run, so `fp4run check` takes them too. */
#ifndef FP4_IO_EXPORT_EXPORT_H
#define FP4_IO_EXPORT_EXPORT_H

#include "io/arena.h"
#include "io/checkpoint/naming.h"
#include "io/export/scheme.h"
#include "io/new_folder.h"
#include "io/result/quantized.h"
#include "io/result/standing.h"

/* A tensor that a layer of the job has as weights. */
typedef struct {
    const char *role; /* "weight", "gate", "up", "down" or "gate_up" */
    int group;        /* its {g}, or -1 */
    const char *name; /* in the checkpoint */
    fp4_dims dims;    /* [..., N, K] as it was multiplied, with the N of one half of a gate_up */
    /* How the job read it: 0 or 1, or -1 where the result does not say. */
    int transposed, interleaved;
} fp4_studied_weight;

/* A layer of the job, under the recipe that was chosen for it. */
typedef struct {
    const fp4_result_row *row;
    fp4_scheme scheme;
    fp4_studied_weight *weights;
    int weight_count;
    const char *random_input; /* the reference of its input, if that is random; or NULL */
    const char *activation;   /* NULL if it has no gate, or the result does not say */
    bool static_middle;       /* it is an mlp whose recipe has `middle_amax` */
    bool spared;              /* it stays in bf16 */
} fp4_export_layer;

/* One [N, K] matrix that a layer multiplied with. */
typedef struct {
    const fp4_studied_weight *weight;
    const char *role;  /* under which the result has it: "gate" or "up" for half a gate_up */
    int64_t saved_row; /* its first row among those of that saved operand */
    int64_t first_row, row_step; /* its rows among those of the checkpoint's matrix */
    float amax;                  /* that the study's tensor scale came from */
} fp4_export_matrix;

/* A linear module of the new checkpoint. */
typedef struct {
    const char *name;              /* its weight is NAME.weight, unless that is packed */
    const fp4_export_layer *layer; /* NULL for a bf16 expert that is only taken out of its stack */
    const fp4_checkpoint_entry *entry;
    fp4_tensor source; /* that entry's values */
    int64_t index;     /* in the source, if that is a stack */
    bool transposed;
    int64_t n, k;
    fp4_export_matrix matrices[2]; /* two where loaders keep gate and up in one tensor */
    int matrix_count;
    float amax, input_amax; /* that its scales come from; 0 where it has no such scale */
} fp4_module;

/* What becomes of one of the checkpoint's entries. */
typedef struct {
    const fp4_export_layer *layer;  /* that has it as a weight */
    int first_module, module_count; /* that take its place */
    bool decoded, dropped; /* an FP8 weight that becomes bf16; a scale that goes with one */
} fp4_entry_fate;

typedef struct fp4_export fp4_export;

struct fp4_export {
    /* The caller sets these, and zeroes the rest. */
    const char *checkpoint_path;
    const char *const *choices; /* each RECIPE or PATTERN=RECIPE; a later one overrides */
    int choice_count;
    double min_sqnr_db; /* NaN for no limit */
    bool separate;      /* weights keep their own scales and fates, although a server fuses them */

    /* What the user should know, a sentence each. */
    const char **notes;
    int note_count;

    fp4_results result;
    fp4_source *source;
    const fp4_checkpoint *checkpoint;
    const fp4_family *family;
    fp4_export_layer *layers;
    fp4_module *modules;   /* in the order of their entries */
    fp4_entry_fate *fates; /* for each entry */
    int layer_count, module_count;
    bool own_format; /* the family's own MXFP4, and not compressed-tensors */
    int64_t bytes;   /* of the tensors that were written */
    fp4_arena arena;
};

/* Writes the new checkpoint as the folder `path`. Call fp4_export_free() whatever the status. */
fp4_status fp4_export_run(fp4_export *plan, const char *result_path, const char *path,
                          fp4_error *err);
void fp4_export_free(fp4_export *plan);

/* --- For a job that has not run: choose among its pending rows, give each layer that is not spared
 * its `weights`, `random_input`, `activation` and `static_middle`, and assess them. */

fp4_status fp4_export_choose(fp4_export *plan, const fp4_result_row *rows, int64_t count,
                             fp4_error *err);

/* Finds the modules, refuses what no loader can run, and notes where a loader is at fault. */
fp4_status fp4_export_assess(fp4_export *plan, fp4_error *err);

#endif
