/* Calls into a vendor's library that is loaded at run time, without its header. */
#ifndef FP4_KERNELS_GPU_LIBRARY_H
#define FP4_KERNELS_GPU_LIBRARY_H

#include <dlfcn.h>

/* The function's status, or -1 if there is no such function. Arguments must have its very types. */
template <class... Arguments>
int fp4_library_call(void *library, const char *name, Arguments... arguments)
{
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
    return function ? function(arguments...) : -1;
}

#endif
