#include "kernels/device.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/pool.h"
#include "quant/alloc.h"

static char *module_path(const char *name)
{
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) program[0] = 0;
    const char *slash = strrchr(program, '/');
    return fp4_text("%.*slibfp4run-%s.so", slash ? (int)(slash + 1 - program) : 0, program, name);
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
    char *path = module_path(name);
    const fp4_status status = load_module(path, backend, err);
    free(path);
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
