/* Reads the quantized operands that a run saved in its result file. */
#ifndef FP4_IO_RESULT_QUANTIZED_H
#define FP4_IO_RESULT_QUANTIZED_H

#include "io/result/reader.h"
#include "quant/error.h"

/* What the attributes of a group such as /quantized/LAYER/RECIPE/gate say. */
typedef struct {
    char *source;                 /* alias:name */
    fp4_dims dims;                /* of its values, with K before padding */
    bool transposed, interleaved; /* how the source was read; release 0.1.0 did not record it */
    char activation[32];          /* of a gate; empty where the result does not say */
} fp4_saved_operand;

/* For a pass over all operands. HDF5 would keep up to 32 MiB of their headers, and several times
 * that in memory. */
void fp4_saved_limit_cache(const fp4_result_reader *reader);

/* Reads a group's value from a dataset that has one for each group, or a scalar for all. Returns
 * NaN if there is none. */
float fp4_saved_number(const fp4_result_reader *reader, const char *path, int64_t group);

/* Whether the middle at `path` was quantized under a static maximum. */
bool fp4_saved_is_static(const fp4_result_reader *reader, const char *path);

/* Describes the operand at `path`. The caller frees its `source` whatever the status. */
fp4_status fp4_saved_describe(const fp4_result_reader *reader, const char *path,
                              fp4_saved_operand *saved, fp4_error *err);

/* Reads `count` rows of `bytes` each, starting at row `first`, from the operand's dataset "codes"
 * or "scales". Rows count through all matrices of a stack. */
fp4_status fp4_saved_read(const fp4_result_reader *reader, const char *path, const char *dataset,
                          int64_t first, int64_t count, int64_t bytes, uint8_t *out,
                          fp4_error *err);

#endif
