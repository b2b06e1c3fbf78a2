/* The stored tensors behind a name. Most names have one member. A name such as
 * "attn.(q|k|v)_proj.weight" joins the rows of several, as a server joins weights that share an
 * input. */
#ifndef FP4_IO_CHECKPOINT_MEMBERS_H
#define FP4_IO_CHECKPOINT_MEMBERS_H

#include "io/checkpoint/parts.h"

enum { FP4_MAX_MEMBERS = 8 };

typedef struct {
    fp4_tensor tensor;      /* only its name, until fp4_members_examine() */
    fp4_weight_parts parts; /* without `values` if the checkpoint lacks this member */
} fp4_member;

typedef struct {
    fp4_member items[FP4_MAX_MEMBERS];
    int count;
} fp4_members;

/* Looks the members up. A name that the checkpoint has as it stands is never split. The caller
 * frees them. */
void fp4_members_find(const fp4_checkpoint *checkpoint, const char *name, fp4_members *members);
void fp4_members_free(fp4_members *members);

/* Gives each member its type and shape. All must have been found. */
fp4_status fp4_members_examine(fp4_members *members, fp4_error *err);

/* Checks that examined members can be one tensor, and gives `joined` its type and shape. */
fp4_status fp4_members_join(const fp4_members *members, fp4_tensor *joined, fp4_error *err);

/* Implements fp4_examine_weight(), for examined members. */
fp4_status fp4_members_examine_companions(const fp4_members *members, fp4_input_scales *scales,
                                          fp4_error *err);

#endif
