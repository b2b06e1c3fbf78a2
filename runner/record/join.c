/* Another host may remember that the result's name led nowhere, or to the file that rank 0 has just
 * replaced. So rank 0 gives the file a second name, which no host can have looked up before, and
 * the other ranks open that. */
#include "runner/record/join.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "io/result/builder.h"
#include "io/temporary.h"
#include "io/uncached.h"

#define LINK_SUFFIX "fp4run-link-"

fp4_status fp4_open_for_writing(fp4_result_file *file, const char *name, fp4_error *err)
{
    file->fd = open(name, O_RDWR | O_CLOEXEC);
    if (file->fd < 0)
        return fp4_fail(err, FP4_ERR_DISK, "%s: %s; write to a file system that all ranks share",
                        file->path, strerror(errno));
    fp4_mark_in_use(file->fd);
    return FP4_OK;
}

/* In a folder that is local to a node, the link is missing, and the path may be another file. */
static fp4_status join(fp4_result_file *file, const char *link_name,
                       const fp4_rank_context *rank_ctx, fp4_error *err)
{
    if (fp4_open_for_writing(file, link_name, err)) {
        fp4_refresh_name(file->path);
        if (fp4_open_for_writing(file, file->path, err)) return FP4_ERR_DISK;
    }
    fp4_rank_row first;
    if (!fp4_read_at(file->fd, file->path, &first, sizeof first, file->ranks_offset, err) &&
        first.started_ns == rank_ctx->ranks->started_ns)
        return FP4_OK;
    return fp4_fail(
        err, FP4_ERR_DISK,
        "%s: it is not the file that rank 0 made; write to a file system that all ranks share",
        file->path);
}

fp4_status fp4_join_ranks(fp4_result_file *file, const fp4_rank_context *rank_ctx, fp4_error *err)
{
    const fp4_world *world = &rank_ctx->world;
    const int64_t items = file->plan->item_count;
    if (world->size == 1) return FP4_OK;
    char *name =
        fp4_text("%s." LINK_SUFFIX "%08" PRIx32, file->path, (uint32_t)rank_ctx->ranks->started_ns);
    if (world->rank == 0) {
        fp4_temporary_add(name);
        (void)!link(file->path, name); /* without hard links, the others take the path */
    }
    fp4_world_broadcast(world, 0, file->actions, items * sizeof *file->actions);
    fp4_world_broadcast(world, 0, file->offsets, file->first_dataset[items] * sizeof(int64_t));
    fp4_world_broadcast(world, 0, &file->ranks_offset, sizeof file->ranks_offset);
    const fp4_status status =
        fp4_world_agree(world, world->rank == 0 ? FP4_OK : join(file, name, rank_ctx, err), err);
    if (world->rank == 0) fp4_temporary_remove(name);
    free(name);
    return status;
}

static void remove_leftovers(const char *path)
{
    char *folder = fp4_folder_of(path), *prefix = fp4_text("%s." LINK_SUFFIX, basename(path));
    char *partial = fp4_text("%s." FP4_PARTIAL_RESULT, basename(path));
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (!strncmp(entry->d_name, prefix, strlen(prefix)) || !strcmp(entry->d_name, partial))
            unlinkat(dirfd(listing), entry->d_name, 0);
    if (listing) closedir(listing);
    free(partial);
    free(prefix);
    free(folder);
}

fp4_status fp4_take_result(fp4_lock *lock, const char *path, fp4_error *err)
{
    const fp4_status status = fp4_lock_take(lock, path, err);
    if (lock->unsupported)
        fp4_say("warning: %s cannot be locked (%s); make sure that no other run writes it", path,
                strerror(lock->unsupported));
    if (!status) remove_leftovers(path);
    return status;
}
