#include "kernels/device.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/check/trial.h"
#include "kernels/pool.h"
#include "quant/alloc.h"

static bool has_cpu_module(const char *folder)
{
    char *path = fp4_text("%slibfp4run-cpu.so", folder);
    const bool has = access(path, F_OK) == 0;
    free(path);
    return has;
}

/* A build has everything in one folder; an install has PREFIX/bin and PREFIX/lib/fp4run. */
char *fp4_companion_path(const char *name)
{
    char own[PATH_MAX] = "";
    if (readlink("/proc/self/exe", own, sizeof own - 1) < 0) own[0] = 0;
    char *slash = strrchr(own, '/');
    *(slash ? slash + 1 : own) = 0;
    char *installed = fp4_text("%s../lib/fp4run/", own);
    const bool is_installed = !has_cpu_module(own) && has_cpu_module(installed);
    char *path = fp4_text("%s%s", is_installed ? installed : own, name);
    free(installed);
    return path;
}

static fp4_status load_module(const char *path, const fp4_backend **backend, fp4_error *err)
{
    if (access(path, F_OK) != 0)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it was not built, for want of its compiler: there is no %s", path);
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!module) return fp4_fail(err, FP4_ERR_INPUT, "%s", dlerror());
    const fp4_backend *(*table)(void) = NULL;
    *(void **)&table = dlsym(module, "fp4_backend_table");
    if (!table || table()->abi != FP4_BACKEND_ABI)
        return fp4_fail(err, FP4_ERR_INPUT, "%s is from another version; build again", path);
    *backend = table();
    return FP4_OK;
}

fp4_status fp4_backend_load(const char *name, const fp4_backend **backend, fp4_error *err)
{
    char *file = fp4_text("libfp4run-%s.so", name), *path = fp4_companion_path(file);
    const fp4_status status = load_module(path, backend, err);
    free(path);
    free(file);
    return status;
}

fp4_status fp4_device_open(const fp4_backend *backend, int index, int threads, fp4_device *device,
                           fp4_error *err)
{
    *device = (fp4_device){.backend = backend, .index = index};
    const fp4_status status = backend->open(index, threads, device, err);
    if (status) fp4_device_close(device);
    return status;
}

void fp4_device_close(fp4_device *device)
{
    if (!device->backend) return;
    fp4_pool_flush_spares(device);
    device->backend->close(device);
    device->backend = NULL;
}

bool fp4_kernel_is_named(const fp4_kernel *kernel, const char *wanted)
{
    if (!wanted) return true;
    const size_t length = strlen(wanted);
    return strncmp(kernel->name, wanted, length) == 0 &&
           (kernel->name[length] == 0 || kernel->name[length] == '_');
}

fp4_status fp4_kernel_choose(const fp4_device *device, const fp4_problem *problem,
                             const char *wanted, const fp4_kernel **kernel, fp4_error *err)
{
    const char *why = "there is none of that name";
    for (const fp4_kernel *const *row = device->backend->kernels; *row; row++) {
        if (!fp4_kernel_is_named(*row, wanted)) continue;
        why = (*row)->refuses(device, problem);
        if (!why && problem) why = fp4_trial_failure(device, *row);
        if (why) continue;
        *kernel = *row;
        return FP4_OK;
    }
    char names[256];
    fp4_kernel_names(device, names, sizeof names);
    return fp4_fail(err, FP4_ERR_INPUT, "kernel %s: %s; this device has %s",
                    wanted ? wanted : "choice", why, names);
}

void fp4_kernel_names(const fp4_device *device, char *text, size_t size)
{
    text[0] = 0;
    for (const fp4_kernel *const *row = device->backend->kernels; *row; row++) {
        if ((*row)->refuses(device, NULL)) continue;
        const size_t used = strlen(text);
        snprintf(text + used, size - used, "%s%s", used ? ", " : "", (*row)->name);
    }
}
