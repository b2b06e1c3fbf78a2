/* Writes one new safetensors file for each shard of the original checkpoint, and their index. */
#include "io/export/pack.h"
#include "io/export/steps.h"
#include "io/file.h"

/* A module, or else an entry that is copied, with the first of its tensors in the new shard. */
typedef struct {
    const fp4_checkpoint_entry *entry;
    const fp4_module *module;
    int first_tensor;
} piece;

typedef struct {
    piece *pieces;
    fp4_safetensor *tensors;
    int piece_count, tensor_count;
} new_shard;

static void add_piece(new_shard *shard, piece own, const fp4_safetensor *tensors, int count)
{
    shard->pieces = fp4_grow(shard->pieces, shard->piece_count, sizeof own);
    shard->pieces[shard->piece_count++] = own;
    for (int i = 0; i < count; i++) {
        shard->tensors = fp4_grow(shard->tensors, shard->tensor_count, sizeof *tensors);
        shard->tensors[shard->tensor_count++] = tensors[i];
    }
}

static void add_entry(fp4_export *plan, const fp4_checkpoint_entry *entry, new_shard *shard)
{
    const fp4_entry_fate *fate = fp4_fate_of(plan, entry);
    fp4_safetensor tensors[FP4_MAX_MODULE_TENSORS] = {*entry->tensor};
    piece own = {entry, NULL, shard->tensor_count};
    if (fate->decoded) {
        FP4_SET_TEXT(tensors->dtype, "BF16");
        tensors->bytes *= sizeof(fp4_bf16);
    }
    if (fate->module_count == 0 && !fate->dropped) add_piece(shard, own, tensors, 1);
    for (int i = 0; i < fate->module_count; i++) {
        const bool described = plan->own_format && i > 0;
        own.module = &plan->modules[fate->first_module + i];
        if (!described) own.first_tensor = shard->tensor_count;
        add_piece(shard, own, tensors,
                  described ? 0 : fp4_describe_module(plan, own.module, tensors));
    }
}

static fp4_status copy_tensor(const fp4_export *plan, const fp4_checkpoint_entry *entry,
                              const fp4_safetensor *to, const fp4_new_file *file, fp4_error *err)
{
    const int size = sizeof(fp4_bf16);
    fp4_tensor fp8 = {0};
    fp4_status status = fp4_fate_of(plan, entry)->decoded
                            ? fp4_tensor_find(plan->source, to->name, false, &fp8, err)
                            : FP4_OK;
    void *buffer = fp4_calloc(fp4_min(to->bytes, FP4_EXPORT_CHUNK), 1);
    for (int64_t done = 0; !status && done < to->bytes; done += FP4_EXPORT_CHUNK) {
        const int64_t bytes = fp4_min(to->bytes - done, FP4_EXPORT_CHUNK);
        status = fp8.name
                     ? plan->source->read(&fp8, done / size, bytes / size, buffer, err)
                     : fp4_safetensors_read(entry->file, entry->tensor, done, bytes, buffer, err);
        if (!status)
            status = fp4_write_at(file->fd, file->path, buffer, bytes, to->offset + done, err);
    }
    free(buffer);
    free(fp8.name);
    return status;
}

/* Adds the tensors to `places`, the index's weight_map or NULL, as being in the file `name`. Fails
 * if a module's tensor has the name of one that is copied. */
static fp4_status enter(fp4_export *plan, const new_shard *shard, const char *name, json_t *places,
                        fp4_error *err)
{
    json_t *file = json_string(name);
    fp4_status status = FP4_OK;
    for (const fp4_safetensor *own = shard->tensors; own < shard->tensors + shard->tensor_count;
         own++) {
        const fp4_checkpoint_entry *old = fp4_checkpoint_find(plan->checkpoint, own->name, "");
        const fp4_entry_fate *fate = old ? fp4_fate_of(plan, old) : NULL;
        if (old && old->tensor->name != own->name && !fate->module_count && !fate->dropped)
            status = fp4_fail(err, FP4_ERR_INPUT,
                              "%s: it has a tensor %s already; study and export a bf16 model",
                              plan->checkpoint_path, own->name);
        if (places && json_object_set(places, own->name, file)) fp4_no_memory();
        plan->bytes += own->bytes;
    }
    json_decref(file);
    return status;
}

/* A tensor that the index does not put in this shard is no part of the model. */
static new_shard describe_shard(fp4_export *plan, const fp4_safetensors *from)
{
    new_shard shard = {0};
    const char *unlisted = NULL;
    int unlisted_count = 0;
    for (const fp4_safetensor *own = from->tensors; own < from->tensors + from->count; own++) {
        const fp4_checkpoint_entry *entry = fp4_checkpoint_find(plan->checkpoint, own->name, "");
        if (entry && entry->tensor == own) add_entry(plan, entry, &shard);
        if (!entry && unlisted_count++ == 0) unlisted = own->name;
    }
    if (unlisted)
        FP4_NOTE(plan, "left behind %s of %s that the index does not name, such as %s",
                 fp4_format_count(unlisted_count, "tensor").text, from->path, unlisted);
    return shard;
}

static fp4_status write_shard(fp4_export *plan, const fp4_safetensors *from,
                              const fp4_new_folder *folder, const char *name, json_t *places,
                              fp4_error *err)
{
    const new_shard shard = describe_shard(plan, from);
    fp4_new_file file;
    fp4_status status = fp4_file_begin(folder, name, &file, err);
    if (!status) status = enter(plan, &shard, name, places, err);
    if (!status)
        status = fp4_safetensors_begin(file.fd, file.path, shard.tensors, shard.tensor_count, err);
    for (const piece *own = shard.pieces; !status && own < shard.pieces + shard.piece_count;
         own++) {
        const fp4_safetensor *tensors = shard.tensors + own->first_tensor;
        status = own->module ? fp4_write_module(plan, own->module, tensors, &file, err)
                             : copy_tensor(plan, own->entry, tensors, &file, err);
    }
    free(shard.pieces);
    free(shard.tensors);
    return fp4_file_end(&file, status, err);
}

fp4_status fp4_export_write_shards(fp4_export *plan, const fp4_new_folder *folder, fp4_error *err)
{
    const int count = plan->checkpoint->file_count;
    json_t *places = json_object();
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < count; i++) {
        char name[64] = "model.safetensors";
        if (count > 1) snprintf(name, sizeof name, "model-%05d-of-%05d.safetensors", i + 1, count);
        status = write_shard(plan, &plan->checkpoint->files[i], folder, name,
                             count > 1 ? places : NULL, err);
    }
    json_t *index = json_pack("{s:{s:I}, s:o}", "metadata", "total_size", (json_int_t)plan->bytes,
                              "weight_map", places);
    if (!status && count > 1)
        status = fp4_folder_put_json(folder, "model.safetensors.index.json", index, err);
    json_decref(index);
    return status;
}
