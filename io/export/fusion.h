/* Which modules a server runs together. */
#ifndef FP4_IO_EXPORT_FUSION_H
#define FP4_IO_EXPORT_FUSION_H

#include "io/export/export.h"

/* The length of "PREFIX.experts." if the name goes on with an expert's number; otherwise 0. */
int fp4_experts_prefix_length(const char *name);

/* The name of the module into which a server fuses this one, which the caller frees; or NULL. */
char *fp4_fused_name(const char *module);

#endif
