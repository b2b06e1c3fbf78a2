/* Copies datasets out of an earlier result file, as they are stored. */
#ifndef FP4_IO_SALVAGE_H
#define FP4_IO_SALVAGE_H

#include <stdint.h>

#include "quant/error.h"

typedef struct fp4_salvage fp4_salvage;

/* On FP4_OK the caller closes *from. */
fp4_status fp4_salvage_open(const char *path, fp4_salvage **from, fp4_error *err);
void fp4_salvage_close(fp4_salvage *from);

/* FP4_ERR_INPUT unless the dataset is there, contiguous and of that size. */
fp4_status fp4_salvage_copy(fp4_salvage *from, const char *name, int64_t bytes, int to,
                            int64_t offset, fp4_error *err);

#endif
