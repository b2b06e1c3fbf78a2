/* Finds and loads the back ends. */
#ifndef FP4_KERNELS_MODULES_H
#define FP4_KERNELS_MODULES_H

#include <limits.h>

#include "kernels/backend.h"

typedef struct {
    char text[PATH_MAX + 64];
} fp4_module_path;

/* Where a module, or a program that comes with the modules, is. */
fp4_module_path fp4_companion_path(const char *name);

/* Loads the back end of that name. It stays loaded. */
fp4_status fp4_backend_load(const char *name, const fp4_backend **backend, fp4_error *err);

/* Likewise, and counts its devices. It fails if there are none. */
fp4_status fp4_backend_find(const char *name, const fp4_backend **backend, int *count,
                            fp4_error *err);

#endif
