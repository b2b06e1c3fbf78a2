/* A few rows of one matrix at a time, as the checkpoint has them, as the result saved them, or
 * quantized anew. */
#ifndef FP4_IO_EXPORT_ROWS_H
#define FP4_IO_EXPORT_ROWS_H

#include "io/export/export.h"

typedef struct {
    const fp4_module *module;
    const fp4_export_matrix *matrix;
    int64_t first, count, capacity;  /* rows of the matrix */
    int64_t code_bytes, scale_bytes; /* of one row; a bf16 module's codes are its values */
    uint8_t *codes, *scales;
} fp4_rows;

/* The bytes that one row of the module takes in its tensor of codes, and in that of scales. */
int64_t fp4_row_code_bytes(const fp4_module *module);
int64_t fp4_row_scale_bytes(const fp4_module *module);

/* After fp4_rows_open(), each fp4_rows_next() moves on to the next rows, until it returns false. */
fp4_rows fp4_rows_open(const fp4_module *module, const fp4_export_matrix *matrix);
bool fp4_rows_next(fp4_rows *rows);
void fp4_rows_close(fp4_rows *rows);

/* These fill in the codes and scales: with those that the run saved, or by the layer's recipe under
 * the tensor scale that `amax` gives. */
fp4_status fp4_rows_read_saved(const fp4_export *plan, fp4_rows *rows, fp4_error *err);
fp4_status fp4_rows_quantize(fp4_rows *rows, float amax, fp4_error *err);

/* The largest magnitude of a whole matrix in the checkpoint, after the layer's rotation. */
fp4_status fp4_matrix_amax(const fp4_module *module, const fp4_export_matrix *matrix, float *amax,
                           fp4_error *err);

/* What the recipe's values are multiplied by, in a tensor whose largest magnitude is `amax`. */
fp4_tensor_scales fp4_recipe_tensor_scales(const fp4_recipe *recipe, float amax);

#endif
