/* Finds the tensors that a layer names. Each call complains, and gives false, if it cannot. */
#ifndef FP4_RUNNER_PLAN_TENSORS_H
#define FP4_RUNNER_PLAN_TENSORS_H

#include "runner/plan/plan.h"

/* Records "FILE:LINE: layer NAME: message" for the layer's setting of that name. Returns false. */
bool fp4_layer_complain(fp4_agenda *agenda, const fp4_settings *layer, const char *setting,
                        const char *format, ...) FP4_PRINTF(4, 5);

/* Looks up "alias:name", which the setting `role` gave. The agenda owns the tensor's name. */
bool fp4_find_tensor(fp4_agenda *agenda, const fp4_settings *layer, const char *role,
                     const char *reference, bool integers, fp4_tensor *tensor);

/* Fills in an argument that has its setting and its count. */
bool fp4_find_argument(fp4_agenda *agenda, const fp4_settings *layer, const char *template,
                       fp4_argument *argument);

/* The key of the random data that belongs to one setting of a layer. */
uint64_t fp4_layer_key(const fp4_settings *layer, const char *role);

#endif
