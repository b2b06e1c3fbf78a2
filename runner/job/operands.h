/* Which tensors each op takes. */
#ifndef FP4_RUNNER_JOB_OPERANDS_H
#define FP4_RUNNER_JOB_OPERANDS_H

#include "runner/job/settings.h"

/* Complains of settings that the layer's op lacks or cannot use, and gives false if there are any.
 */
bool fp4_check_operands(fp4_complaints *complaints, const fp4_settings *layer);

#endif
