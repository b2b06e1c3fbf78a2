/* Writes one new safetensors file for each shard of the original checkpoint, and their index. */
#include "io/export/export.h"
#include "io/file.h"
#include "io/safetensors/safetensors.h"

/* The tensors that take a weight's place. MXFP4 has only the first two. */
enum { CODES, SCALES, GLOBAL_SCALE, INPUT_GLOBAL_SCALE, MAX_PARTS };

static int part_count(const fp4_original_tensor *original)
{
    const fp4_packed_weight *weight = original->packed;
    if (!weight) return 1;
    if (weight->saved.format == FP4_MXFP4) return SCALES + 1;
    return weight->input_global_scale > 0 ? INPUT_GLOBAL_SCALE + 1 : GLOBAL_SCALE + 1;
}

static fp4_safetensor describe_part(const fp4_packed_weight *weight, int part, fp4_arena *arena)
{
    static const char *const names[] = {"weight_packed", "weight_scale", "weight_global_scale",
                                        "input_global_scale"};
    const fp4_saved_operand *saved = &weight->saved;
    fp4_safetensor made = {.dtype = "F32", .dims = {.rank = 1, .size = {1}}};
    made.name = fp4_arena_keep(arena, fp4_text("%s.%s", weight->module, names[part]));
    if (part <= SCALES) {
        const int to_a_byte = part == CODES ? 2 : fp4_block_size(saved->format);
        made.dims = fp4_dims_with_columns(saved->dims, saved->dims.size[1] / to_a_byte);
        FP4_SET_TEXT(made.dtype, part == SCALES && saved->format == FP4_NVFP4 ? "F8_E4M3" : "U8");
    }
    made.bytes = fp4_dims_count(&made.dims) * fp4_dtype_bits(made.dtype) / 8;
    return made;
}

/* Describes the new shard's tensors in `made`, and returns how many there are. */
static int describe_shard(fp4_export *plan, const fp4_safetensors *shard, fp4_safetensor *made)
{
    int count = 0;
    for (int i = 0; i < shard->count; i++) {
        const fp4_original_tensor *original = fp4_export_find(plan, shard->tensors[i].name);
        for (int part = 0; part < part_count(original); part++)
            made[count++] = original->packed ? describe_part(original->packed, part, &plan->arena)
                                             : *original->tensor;
    }
    return count;
}

static fp4_status copy_tensor(const fp4_original_tensor *original, const fp4_new_file *file,
                              int64_t offset, fp4_error *err)
{
    const int64_t total = original->tensor->bytes;
    void *buffer = fp4_calloc(fp4_min(total, FP4_EXPORT_CHUNK), 1);
    fp4_status status = FP4_OK;
    for (int64_t done = 0; !status && done < total; done += FP4_EXPORT_CHUNK) {
        const int64_t bytes = fp4_min(total - done, FP4_EXPORT_CHUNK);
        status = fp4_safetensors_read(original->file, original->tensor, done, bytes, buffer, err);
        if (!status) status = fp4_write_at(file->fd, file->path, buffer, bytes, offset + done, err);
    }
    free(buffer);
    return status;
}

static fp4_status write_parts(const fp4_export *plan, const fp4_original_tensor *original,
                              const fp4_new_file *file, const fp4_safetensor *parts, fp4_error *err)
{
    const fp4_packed_weight *weight = original->packed;
    if (!weight) return copy_tensor(original, file, parts->offset, err);
    const float numbers[MAX_PARTS] = {
        [GLOBAL_SCALE] = fp4_global_scale(weight->saved.tensor_scale, weight->saved.amax),
        [INPUT_GLOBAL_SCALE] = weight->input_global_scale};
    fp4_status status = fp4_export_write_weight(plan, original, file, parts[CODES].offset,
                                                parts[SCALES].offset, err);
    for (int part = GLOBAL_SCALE; !status && part < part_count(original); part++)
        status = fp4_write_at(file->fd, file->path, &numbers[part], sizeof *numbers,
                              parts[part].offset, err);
    return status;
}

/* Adds the tensors to `places`, the index's weight_map, as being in the file `name`. */
static fp4_status enter(fp4_export *plan, const fp4_safetensor *made, int count, const char *name,
                        json_t *places, fp4_error *err)
{
    for (const fp4_safetensor *tensor = made; tensor < made + count; tensor++) {
        if (json_object_get(places, tensor->name))
            return fp4_fail(err, FP4_ERR_INPUT,
                            "%s: it has a tensor %s already; study and export a bf16 model",
                            plan->checkpoint_path, tensor->name);
        if (json_object_set_new(places, tensor->name, json_string(name))) fp4_no_memory();
        plan->bytes += tensor->bytes;
    }
    return FP4_OK;
}

static fp4_status write_shard(fp4_export *plan, const fp4_safetensors *shard,
                              const fp4_new_folder *folder, const char *name, json_t *places,
                              fp4_error *err)
{
    fp4_safetensor *made = fp4_calloc(shard->count, MAX_PARTS * sizeof *made), *next = made;
    const int count = describe_shard(plan, shard, made);
    fp4_new_file file;
    fp4_status status = fp4_file_begin(folder, name, &file, err);
    if (!status) status = enter(plan, made, count, name, places, err);
    if (!status) status = fp4_safetensors_begin(file.fd, file.path, made, count, err);
    for (int i = 0; !status && i < shard->count; i++) {
        const fp4_original_tensor *original = fp4_export_find(plan, shard->tensors[i].name);
        status = write_parts(plan, original, &file, next, err);
        next += part_count(original);
    }
    free(made);
    return fp4_file_end(&file, status, err);
}

fp4_status fp4_export_write_shards(fp4_export *plan, const fp4_new_folder *folder, fp4_error *err)
{
    const int count = plan->shard_count;
    json_t *places = json_object();
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < count; i++) {
        char name[64] = "model.safetensors";
        if (count > 1) snprintf(name, sizeof name, "model-%05d-of-%05d.safetensors", i + 1, count);
        status = write_shard(plan, &plan->shards[i], folder, name, places, err);
    }
    json_t *index = json_pack("{s:{s:I}, s:o}", "metadata", "total_size", (json_int_t)plan->bytes,
                              "weight_map", places);
    if (!status && count > 1)
        status = fp4_folder_put_json(folder, "model.safetensors.index.json", index, err);
    json_decref(index);
    return status;
}
