/* Quantizes an operand under any recipe while the host waits and learns its ranges. That is how
 * weights are prepared, and how any operand's error is measured. */
#ifndef FP4_KERNELS_CONVERSION_H
#define FP4_KERNELS_CONVERSION_H

#include "kernels/operand.h"

/* A matrix that is quantized already, in device memory. */
typedef struct {
    const uint8_t *codes, *scales;
    float tensor_scale;
} fp4_stored_codes;

/* The caller sets the first five fields, and the conversion owns what they point to on the host. */
typedef struct {
    fp4_operand source; /* bf16, with the rule to apply; it may lack data if codes are stored */
    int hadamard;
    fp4_stored_codes *stored; /* NULL, or for each matrix the bytes to take as they are */
    fp4_pool pool;
    bool fitted; /* the caller fills in the result, which fp4_convert() only makes room for */

    fp4_range *ranges;      /* of each matrix, after the rotation */
    fp4_scaling *scalings;  /* likewise; see fp4_conversion_set_maxima() */
    fp4_operand result;     /* once it has been made */
    fp4_pool result_pool;   /* which has its data alone */
    fp4_weight_facts facts; /* once it has been examined */
} fp4_conversion;

/* Scans the source, and fills `ranges`. Close the conversion whether or not this succeeds. */
fp4_status fp4_conversion_scan(fp4_conversion *conversion, fp4_queue *queue, fp4_error *err);

/* Sets the tensor scales from a maximum for each matrix. Where that is 0, or `maxima` is NULL, the
 * matrix's own is taken. With `in_pairs`, the first half shares its scales with the second. */
fp4_status fp4_conversion_set_maxima(fp4_conversion *conversion, const float *maxima, bool in_pairs,
                                     fp4_error *err);

/* Does both for the matrices of `values`, in place of setting the fields. */
fp4_status fp4_conversion_open(fp4_conversion *conversion, fp4_queue *queue,
                               const fp4_operand *values, const fp4_recipe *recipe, int hadamard,
                               const float *maxima, fp4_error *err);

/* Whether a kernel's own quantizer, or no quantizer at all, would come to the same values. */
bool fp4_conversion_is_plain(const fp4_conversion *conversion);

/* Makes the result and waits for it, unless that has been done. */
fp4_status fp4_convert(fp4_conversion *conversion, fp4_queue *queue, fp4_error *err);

/* Converts weights that are not plain, and finds what kernels are chosen by. */
fp4_status fp4_conversion_examine(fp4_conversion *conversion, fp4_queue *queue, fp4_error *err);

/* The result if it has been made, and otherwise the source. */
static inline const fp4_operand *fp4_conversion_operand(const fp4_conversion *conversion)
{
    return conversion->result.count ? &conversion->result : &conversion->source;
}

/* Queues the scans again, and the conversion if it `converts`, so that they can be timed. */
void fp4_conversion_repeat(const fp4_conversion *conversion, fp4_queue *queue, bool converts);

/* The errors of each row of the result, for free(). */
fp4_status fp4_conversion_errors(const fp4_conversion *conversion, fp4_queue *queue,
                                 fp4_errors **rows, fp4_error *err);

void fp4_conversion_close(fp4_conversion *conversion);

#endif
