/* Model.cmake makes a copy of kernels/gfx950/lds.cu with mistakes that MODEL_FLAW turns on. */
#ifndef FP4_TESTS_MODEL_GFX950_FLAWS_H
#define FP4_TESTS_MODEL_GFX950_FLAWS_H

#include <cstdlib>
#include <cstring>

[[gnu::noinline, gnu::no_sanitize_thread]] inline bool has_flaw(const char *name)
{
    const char *flaw = getenv("MODEL_FLAW");
    return flaw && strcmp(flaw, name) == 0;
}

#endif
