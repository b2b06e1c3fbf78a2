#include "layers/context.h"

#include <stdlib.h>

#include "kernels/pool.h"
#include "kernels/tuning.h"

const char *fp4_version(void)
{
    return FP4_VERSION;
}

fp4_status fp4_check_struct(const void *given, size_t size, const char *type, fp4_error *err)
{
    if (!given) return fp4_refuse(err, "the %s is NULL", type);
    const size_t own = *(const size_t *)given;
    if (own == size) return FP4_OK;
    return fp4_refuse(err,
                      "%s has size %zu, and libfp4run " FP4_VERSION " expects %zu; set it to "
                      "sizeof(%s), and build against this version's fp4run.h",
                      type, own, size, type);
}

static fp4_status find_backend(const char *wanted, const fp4_backend **backend, int *count,
                               fp4_error *err)
{
    for (const char *const *name = (const char *const[]){"cuda", "hip", "cpu", NULL}; *name;
         name++) {
        if (wanted && strcmp(wanted, *name) != 0) continue;
        const fp4_status status = fp4_backend_find(*name, backend, count, err);
        if (!status || wanted || !name[1]) return status;
    }
    return fp4_refuse(err, "there is no back end \"%.40s\"; give \"cuda\", \"hip\" or \"cpu\"",
                      wanted);
}

static fp4_status open_device(const fp4_context_options *options, fp4_device *device,
                              fp4_error *err)
{
    const fp4_backend *backend = NULL;
    int count = 0;
    fp4_status status = find_backend(options->backend, &backend, &count, err);
    if (status) return status;
    if (options->device < 0 || options->device >= count)
        return fp4_refuse(err, "there is no device %d; back end %s has devices 0 to %d",
                          options->device, backend->name, count - 1);
    if (options->threads < 0)
        return fp4_refuse(err, "threads is %d; give 0 or more", options->threads);
    const int previous = backend->select(options->device);
    status =
        fp4_device_open(backend, options->device,
                        options->threads ? options->threads : fp4_usable_threads(), device, err);
    if (!status && options->tuning) status = fp4_read_tuning(options->tuning, device, err);
    if (status) fp4_device_close(device);
    backend->select(previous);
    return status;
}

fp4_status fp4_context_create(const fp4_context_options *options, fp4_context **context,
                              fp4_error *err)
{
    static const fp4_context_options defaults = {sizeof defaults};
    fp4_error unused;
    if (!err) err = &unused;
    if (!context) return fp4_refuse(err, "there is nowhere to put the context");
    if (!options) options = &defaults;
    fp4_status status = FP4_CHECK_STRUCT(fp4_context_options, options, err);
    fp4_context *made = fp4_host_array(1, sizeof *made, &status, err);
    if (!status) status = open_device(options, &made->own, err);
    if (status) {
        free(made);
        return status;
    }
    made->device = &made->own;
    *context = made;
    return FP4_OK;
}

void fp4_context_destroy(fp4_context *context)
{
    if (!context) return;
    const fp4_backend *backend = context->own.backend;
    const int previous = backend->select(context->own.index);
    fp4_device_close(&context->own);
    backend->select(previous);
    free(context);
}

const char *fp4_context_backend(const fp4_context *context)
{
    return context ? context->device->backend->name : NULL;
}
