/* Fits weights to their calibration, under a GPTQ recipe. */
#ifndef FP4_LAYERS_FIT_H
#define FP4_LAYERS_FIT_H

#include "kernels/conversion.h"
#include "layers/check_weights.h"

/* Makes the result of a conversion whose tensor scales are set, and ORs FP4_FIT_ bits in. */
fp4_status fp4_fit_weights(fp4_conversion *conversion, const fp4_weights_desc *desc,
                           fp4_queue *queue, uint32_t *fallbacks, fp4_error *err);

#endif
