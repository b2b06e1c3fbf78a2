/* Writes a safetensors file whose tensors need never be in memory whole. */
#ifndef FP4_IO_SAFETENSORS_WRITER_H
#define FP4_IO_SAFETENSORS_WRITER_H

#include "io/safetensors/safetensors.h"

/* Writes the header of an empty file, reserves its disk space, and gives each tensor, which has its
 * name, dtype, dims and bytes, the offset at which the caller is to write its data. */
fp4_status fp4_safetensors_begin(int fd, const char *path, fp4_safetensor *tensors, int count,
                                 fp4_error *err);

#endif
