/* What checkpoints call the linear modules of a layer, and which of them a server fuses. */
#ifndef FP4_IO_CHECKPOINT_NAMING_H
#define FP4_IO_CHECKPOINT_NAMING_H

#include "io/checkpoint/family.h"

enum { FP4_MAX_FUSED = 3 };

/* Modules that share an input, and that a server runs as one product; or a module on its own. */
typedef struct {
    const char *layer; /* what a job calls them; NULL if `init` writes no layer for them */
    const char *stem;
    const char *members[FP4_MAX_FUSED + 1];
    const char *fused; /* vLLM's name for them together */
} fp4_linear_naming;

/* Ends with a row whose stem is NULL. */
extern const fp4_linear_naming fp4_linear_namings[];

/* The row that fuses a module with others, by the last part of its name. NULL if none does. */
const fp4_linear_naming *fp4_fusion_of(const char *module);

typedef enum {
    FP4_PROJ_GATE,
    FP4_PROJ_UP,
    FP4_PROJ_GATE_UP,
    FP4_PROJ_DOWN,
    FP4_PROJ_COUNT
} fp4_projection;

typedef enum {
    FP4_FFN_DENSE,
    FP4_FFN_SHARED,     /* a dense block beside the routed experts */
    FP4_FFN_PER_EXPERT, /* the stem is followed by the expert's number and a dot */
    FP4_FFN_STACKED,    /* each tensor holds all experts */
} fp4_ffn_kind;

typedef struct {
    const char *weights[FP4_PROJ_COUNT], *biases[FP4_PROJ_COUNT]; /* NULL where there is none */
} fp4_projection_names;

/* One convention for a feed-forward block. A tensor's name is that of its layer, a dot, the stem,
 * and the projection's name. */
typedef struct {
    fp4_ffn_kind kind;
    const char *stem;
    const fp4_projection_names *names;
} fp4_ffn_naming;

/* Ends with a row whose stem is NULL. */
extern const fp4_ffn_naming fp4_ffn_namings[];

/* How a tensor of stacked experts is laid out. */
typedef struct {
    char *experts; /* how the names of single experts would begin; the caller frees it */
    bool is_gate_up, transposed;
} fp4_stack;

/* Returns false, and leaves *stack zeroed, if no convention has a stack of that name. */
bool fp4_stack_of(const fp4_checkpoint *checkpoint, const char *name, fp4_stack *stack);

/* What loaders call a single expert's weight, after its number: "gate_proj.weight" or the like. */
const char *fp4_expert_projection(const fp4_family *family, fp4_projection projection);

#endif
