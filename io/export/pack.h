/* The tensors that stand for a module in the new checkpoint. */
#ifndef FP4_IO_EXPORT_PACK_H
#define FP4_IO_EXPORT_PACK_H

#include "io/export/export.h"

enum { FP4_MAX_MODULE_TENSORS = 5 };

/* Gives the tensors their names, types and shapes, and returns how many there are. In a family's
 * own format all modules of a stack have the same tensors, and each writes its part of them. */
int fp4_describe_module(fp4_export *plan, const fp4_module *module, fp4_safetensor *tensors);

/* Writes their data, once they have their offsets. */
fp4_status fp4_write_module(const fp4_export *plan, const fp4_module *module,
                            const fp4_safetensor *tensors, const fp4_new_file *file,
                            fp4_error *err);

/* What `transform_config` calls the rotation of that size, which the caller frees. */
char *fp4_rotation_name(int hadamard);

#endif
