#include "kernels/host_fitting.h"

#include <stdlib.h>

#include "kernels/device.h"
#include "kernels/pool.h"

/* Replaces the matrix's values by a copy in the host's pool. */
static fp4_status download_values(const fp4_device *device, fp4_matrix *matrix, fp4_pool *host,
                                  fp4_error *err)
{
    const int64_t count = matrix->rows ? (matrix->rows - 1) * matrix->stride + matrix->k : 0;
    const fp4_bf16 *from = matrix->values;
    matrix->values = fp4_pool_take(host, count * (int64_t)sizeof *from);
    const fp4_status status = fp4_pool_check(host, err);
    if (status || count == 0) return status;
    return device->backend->download(device, matrix->values, from, count * sizeof *from, err);
}

static int64_t blocks_in(const fp4_matrix *matrix)
{
    return matrix->rows * fp4_row_blocks(matrix->format, matrix->k);
}

static fp4_status upload_codes(const fp4_device *device, const fp4_matrix *to,
                               const fp4_matrix *from, fp4_error *err)
{
    const int64_t blocks = blocks_in(to);
    const fp4_status status = device->backend->upload(device, to->codes, from->codes,
                                                      fp4_code_bytes(to->format, blocks), err);
    return status ? status : device->backend->upload(device, to->scales, from->scales, blocks, err);
}

static fp4_status fit_copies(const fp4_device *device, fp4_fitting *fitting, fp4_pool *host,
                             fp4_error *err)
{
    fp4_status status = FP4_OK;
    fp4_fitted_matrix *copies = fp4_host_array(fitting->count, sizeof *copies, &status, err);
    fp4_fitting copy = {fitting->tokens, copies, fitting->count, fitting->token_amax};
    if (!status) status = download_values(device, &copy.tokens, host, err);
    for (int i = 0; !status && i < copy.count; i++) {
        copies[i] = fitting->matrices[i];
        fp4_matrix *to = &copies[i].to;
        to->codes = fp4_pool_take(host, fp4_code_bytes(to->format, blocks_in(to)));
        to->scales = fp4_pool_take(host, blocks_in(to));
        status = download_values(device, &copies[i].from, host, err);
    }
    fp4_queue queue = fp4_device_queue(host->device);
    if (!status) status = host->device->backend->fit(&queue, &copy, err);
    for (int i = 0; !status && i < copy.count; i++)
        status = upload_codes(device, &fitting->matrices[i].to, &copies[i].to, err);
    fitting->fallbacks |= copy.fallbacks;
    free(copies);
    return status;
}

fp4_status fp4_fit_on_host(fp4_queue *queue, fp4_fitting *fitting, fp4_error *err)
{
    const fp4_backend *backend = NULL;
    fp4_device cpu = {0};
    fp4_pool host = {.device = &cpu};
    fp4_status status = queue->device->backend->finish(queue, err);
    if (!status) status = fp4_backend_load("cpu", &backend, err);
    if (!status) status = fp4_device_open(backend, 0, fp4_usable_threads(), &cpu, err);
    if (status) return status;
    cpu.on_progress = queue->device->on_progress;
    status = fit_copies(queue->device, fitting, &host, err);
    fp4_pool_release(&host);
    fp4_device_close(&cpu);
    return status;
}
