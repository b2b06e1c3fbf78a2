#include "runner/work/load.h"

#include <omp.h>
#include <stdatomic.h>

#include "kernels/device.h"
#include "kernels/operand.h"
#include "runner/plan/sizes.h"
#include "runner/say.h"

enum {
    CHUNK = 1 << 20,         /* elements; small enough to be uploaded while still in the cache */
    LIBRARY_CHUNK = 1 << 25, /* for HDF5's own reads, which slow down across small pieces */
    ALIGNMENT = 128,
};

typedef struct {
    const fp4_tensor *tensor;
    int64_t first, count;
    fp4_bf16 *to;
} chunk;

typedef struct {
    chunk *chunks;
    int64_t count;
} chunk_list;

static int64_t room_for(const fp4_tensor *tensor)
{
    return fp4_round_up(fp4_dims_count(&tensor->dims), ALIGNMENT);
}

static void add_chunks(chunk_list *list, const fp4_tensor *tensor, fp4_bf16 *to)
{
    const int64_t total = fp4_dims_count(&tensor->dims),
                  step = tensor->concurrent ? CHUNK : LIBRARY_CHUNK;
    for (int64_t first = 0; first < total; first += step) {
        list->chunks = fp4_grow(list->chunks, list->count, sizeof(chunk));
        list->chunks[list->count++] =
            (chunk){tensor, first, fp4_min(step, total - first), to + first};
    }
}

/* Lays the tensors out from `to`, and makes them the problem's operands. */
static chunk_list lay_out(fp4_loaded *loaded, fp4_bf16 *to)
{
    const fp4_argument *arguments = loaded->layer->arguments;
    chunk_list list = {0};
    for (const fp4_argument *a = arguments; a <= arguments + loaded->layer->sides; a++)
        for (const fp4_tensor *tensor = a->tensors; tensor < a->tensors + a->count; tensor++) {
            fp4_operand *operand =
                a == arguments ? &loaded->problem.inputs : &loaded->problem.weights;
            const int matrices = a->stacked ? a->stacked : 1;
            const int64_t rows = fp4_dims_rows(&tensor->dims) / matrices,
                          k = fp4_dims_columns(&tensor->dims);
            for (int i = 0; i < matrices; i++) fp4_operand_add(operand, to + i * rows * k, rows, k);
            add_chunks(&list, tensor, to);
            to += room_for(tensor);
        }
    return list;
}

static fp4_status move(const fp4_device *device, const chunk *piece, fp4_bf16 *staging,
                       fp4_error *err)
{
    const bool direct = fp4_device_is_host(device);
    const fp4_status status = piece->tensor->source->read(piece->tensor, piece->first, piece->count,
                                                          direct ? piece->to : staging, err);
    if (status || direct) return status;
    return device->backend->upload(device, piece->to, staging, piece->count * sizeof *staging, err);
}

static fp4_status move_in_parallel(const fp4_loader *loader, const chunk_list *list, fp4_error *err)
{
    atomic_int first_failure = FP4_OK;
#pragma omp parallel for num_threads(loader->threads) schedule(dynamic) if (list->count > 4)
    for (int64_t i = 0; i < list->count; i++) {
        if (first_failure || !list->chunks[i].tensor->concurrent) continue;
        fp4_error own;
        fp4_bf16 *staging = loader->staging + (int64_t)omp_get_thread_num() * CHUNK;
        const fp4_status status = move(loader->device, &list->chunks[i], staging, &own);
        int none = FP4_OK;
        if (status && atomic_compare_exchange_strong(&first_failure, &none, status)) *err = own;
    }
    return first_failure;
}

static fp4_status move_all(fp4_loader *loader, const chunk_list *list, fp4_error *err)
{
    const fp4_device *device = loader->device;
    if (!loader->staging)
        loader->staging =
            device->backend->alloc_staging(device, sizeof(fp4_bf16) * CHUNK * loader->threads);
    if (!loader->staging)
        return fp4_fail(err, FP4_ERR_MEMORY, "out of memory for reading; lower OMP_NUM_THREADS");
    fp4_status status = move_in_parallel(loader, list, err);
    for (const chunk *piece = list->chunks; !status && piece < list->chunks + list->count;
         piece++) {
        if (piece->tensor->concurrent) continue;
        fp4_bf16 *buffer = fp4_calloc(piece->count, sizeof *buffer);
        status = move(device, piece, buffer, err);
        free(buffer);
    }
    return status;
}

fp4_loaded *fp4_load_layer(fp4_loader *loader, const fp4_layer *layer)
{
    const double start = fp4_now();
    fp4_loaded *loaded = fp4_calloc(1, sizeof *loaded);
    *loaded = (fp4_loaded){
        .layer = layer, .problem = fp4_layer_problem(layer), .pool.device = loader->device};
    int64_t elements = 0;
    for (const fp4_argument *a = layer->arguments; a <= layer->arguments + layer->sides; a++)
        for (int t = 0; t < a->count; t++) elements += room_for(&a->tensors[t]);
    fp4_bf16 *values = fp4_pool_take(&loaded->pool, elements * (int64_t)sizeof *values);
    loaded->status = fp4_pool_check(&loaded->pool, &loaded->failure);
    if (loaded->status) return loaded;

    const chunk_list list = lay_out(loaded, values);
    if (list.count > 0) loaded->status = move_all(loader, &list, &loaded->failure);
    free(list.chunks);
    loaded->read_s = fp4_now() - start;
    return loaded;
}

void fp4_loaded_free(fp4_loaded *loaded)
{
    fp4_operand_free(&loaded->problem.inputs);
    fp4_operand_free(&loaded->problem.weights);
    fp4_pool_release(&loaded->pool);
    free(loaded);
}

void fp4_loader_close(fp4_loader *loader)
{
    if (loader->staging) loader->device->backend->release_staging(loader->device, loader->staging);
}
