#include "kernels/modules.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char own_folder[PATH_MAX]; /* set once, as the code is loaded */

/* This code is in libfp4run.so, or else linked into a program. The library may have been named by a
 * relative path, so it is looked up before the process can change its directory. */
__attribute__((constructor)) static void find_own_folder(void)
{
    Dl_info own;
    const bool is_library = dladdr(own_folder, &own) && strstr(own.dli_fname, "libfp4run.so");
    if (!realpath(is_library ? own.dli_fname : "/proc/self/exe", own_folder)) own_folder[0] = 0;
    char *slash = strrchr(own_folder, '/');
    *(slash ? slash + 1 : own_folder) = 0;
}

static fp4_module_path path_in(const char *folder, const char *name)
{
    fp4_module_path path;
    snprintf(path.text, sizeof path.text, "%s%.16s%.40s", own_folder, folder, name);
    return path;
}

static bool has_modules(const char *folder)
{
    return access(path_in(folder, "libfp4run-cpu.so").text, F_OK) == 0;
}

/* A build has everything in one folder. An install has PREFIX/bin, PREFIX/lib, and the modules in
 * PREFIX/lib/fp4run. */
fp4_module_path fp4_companion_path(const char *name)
{
    const char *installed = "../lib/fp4run/";
    return path_in(!has_modules("") && has_modules(installed) ? installed : "", name);
}

fp4_status fp4_backend_load(const char *name, const fp4_backend **backend, fp4_error *err)
{
    char file[40];
    snprintf(file, sizeof file, "libfp4run-%.16s.so", name);
    const fp4_module_path path = fp4_companion_path(file);
    if (access(path.text, F_OK) != 0)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it was not built, for want of its compiler: there is no %s", path.text);
    void *module = dlopen(path.text, RTLD_NOW | RTLD_LOCAL);
    if (!module) return fp4_fail(err, FP4_ERR_INPUT, "%s", dlerror());
    const fp4_backend *(*table)(void) = NULL;
    *(void **)&table = dlsym(module, "fp4_backend_table");
    if (!table || table()->abi != FP4_BACKEND_ABI)
        return fp4_fail(err, FP4_ERR_INPUT, "%s is from another version; build again", path.text);
    *backend = table();
    return FP4_OK;
}

fp4_status fp4_backend_find(const char *name, const fp4_backend **backend, int *count,
                            fp4_error *err)
{
    const fp4_status status = fp4_backend_load(name, backend, err);
    if (!status) *count = (*backend)->count(err);
    if (!status && *count > 0) return FP4_OK;
    fp4_error_prefix(err, "back end %s", name);
    return FP4_ERR_INPUT;
}
