/* Reads the quantized operands that a run saved in its result file. */
#ifndef FP4_IO_RESULT_QUANTIZED_H
#define FP4_IO_RESULT_QUANTIZED_H

#include "io/result/reader.h"
#include "quant/block.h"
#include "quant/error.h"

/* One group such as /quantized/LAYER/RECIPE/gate, which holds codes and scales. */
typedef struct {
    char *path;
    char *source;  /* alias:name */
    fp4_dims dims; /* of its values, with K before padding */
    fp4_format format;
    float tensor_scale, amax; /* of the first matrix, if they are stacked */
} fp4_saved_operand;

/* Reads a group's value from a dataset that has one for each group, or a scalar for all. Returns
 * NaN if there is none. */
float fp4_saved_number(const fp4_result_reader *reader, const char *path, int64_t group);

/* Describes the operand at `path`. The caller frees its `path` and `source` whatever the status. */
fp4_status fp4_saved_describe(const fp4_result_reader *reader, const char *path,
                              fp4_saved_operand *saved, fp4_error *err);

/* Reads the codes and scales of `count` rows of a matrix, starting at row `first`. */
fp4_status fp4_saved_read(const fp4_result_reader *reader, const fp4_saved_operand *saved,
                          int64_t first, int64_t count, uint8_t *codes, uint8_t *scales,
                          fp4_error *err);

#endif
