/* Copies the tokenizer, the licence and whatever else lies beside the weights. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "io/export/steps.h"
#include "io/file.h"

enum { LARGEST_SMALL_FILE = 128 << 20 };

static int is_wanted(const struct dirent *entry)
{
    static const char *const replaced[] = {".*", "config.json", "*.index.json", NULL};
    return !fp4_matches_any(entry->d_name, replaced);
}

/* Weights in any form are left behind, since a loader might prefer them to the new ones. */
static bool has_weights(const char *path)
{
    static const char *const kinds[] = {"*.safetensors", "*.bin",  "*.pt",      "*.pth", "*.ckpt",
                                        "*.gguf",        "*.onnx", "*.msgpack", "*.h5",  NULL};
    return fp4_matches_any(path, kinds);
}

static bool is_shard(const fp4_export *plan, const char *path)
{
    for (int i = 0; i < plan->checkpoint->file_count; i++)
        if (strcmp(path, plan->checkpoint->files[i].path) == 0) return true;
    return false;
}

static fp4_status unreadable(const char *path, fp4_error *err)
{
    return fp4_fail(err, FP4_ERR_INPUT, "%s: %s; make it readable, or download it again", path,
                    strerror(errno));
}

static fp4_status copy_file(const char *path, int64_t total, const fp4_new_folder *folder,
                            fp4_error *err)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return unreadable(path, err);
    void *buffer = fp4_calloc(fp4_min(total, FP4_EXPORT_CHUNK), 1);
    fp4_new_file file;
    fp4_status status = fp4_file_begin(folder, basename(path), &file, err);
    for (int64_t done = 0; !status && done < total; done += FP4_EXPORT_CHUNK) {
        const int64_t bytes = fp4_min(total - done, FP4_EXPORT_CHUNK);
        status = fp4_read_at(fd, path, buffer, bytes, done, err);
        if (!status) status = fp4_write_at(file.fd, file.path, buffer, bytes, done, err);
    }
    free(buffer);
    close(fd);
    return fp4_file_end(&file, status, err);
}

/* Follows symbolic links, since a snapshot in the Hugging Face cache consists of nothing else. */
static fp4_status copy_if_small(fp4_export *plan, const char *path, const fp4_new_folder *folder,
                                fp4_error *err)
{
    struct stat about;
    if (is_shard(plan, path)) return FP4_OK;
    const bool weights = has_weights(path);
    if (stat(path, &about) != 0) return weights ? FP4_OK : unreadable(path, err);
    if (!S_ISREG(about.st_mode)) return FP4_OK;
    if (!weights && about.st_size <= LARGEST_SMALL_FILE)
        return copy_file(path, about.st_size, folder, err);
    FP4_NOTE(plan, "%s has %s and is left behind; copy it if the model needs it", path,
             fp4_format_bytes((double)about.st_size).text);
    return FP4_OK;
}

fp4_status fp4_export_copy_small_files(fp4_export *plan, const fp4_new_folder *folder,
                                       fp4_error *err)
{
    struct dirent **entries;
    const int count = scandir(plan->checkpoint_path, &entries, is_wanted, alphasort);
    if (count < 0) return unreadable(plan->checkpoint_path, err);
    fp4_status status = FP4_OK;
    for (int i = 0; i < count; i++) {
        char *path = fp4_text("%s/%s", plan->checkpoint_path, entries[i]->d_name);
        if (!status) status = copy_if_small(plan, path, folder, err);
        free(path);
        free(entries[i]);
    }
    free(entries);
    return status;
}
