#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "io/file.h"
#include "runner/commands/command.h"
#include "runner/job/generate.h"

/* How the job file spells `path`: relative if it lies within the job's folder, so that both can
 * move together, and otherwise absolute. The last component is not resolved, since a link in a
 * download cache leads to a file with a meaningless name. */
static const char *path_from(const char *job, const char *path, fp4_arena *arena)
{
    const char *name = basename(path);
    const bool plain = name[0] && name[0] != '.';
    const char *above = plain ? fp4_arena_keep(arena, fp4_folder_of(path)) : path;
    const char *real = fp4_arena_keep(arena, realpath(above, NULL));
    if (!real) return path;
    const char *whole =
        plain ? fp4_arena_keep(arena, fp4_text("%s/%s", real[1] ? real : "", name)) : real;
    const char *home =
        job ? fp4_arena_keep(arena, realpath(fp4_arena_keep(arena, fp4_folder_of(job)), NULL))
            : NULL;
    const size_t length = home ? strlen(home) : 0;
    if (!home || strncmp(whole, home, length) != 0) return whole;
    if (!whole[length]) return ".";
    return whole[length] == '/' && whole[length + 1] ? whole + length + 1 : whole;
}

/* study.cfg gives study-result.h5. */
static const char *result_name(const char *job, fp4_arena *arena)
{
    if (!job) return "result.h5";
    const char *name = basename(job), *dot = strrchr(name, '.');
    const int length = (int)(dot && dot > name ? (size_t)(dot - name) : strlen(name));
    return fp4_arena_keep(arena, fp4_text("%.*s-result.h5", length, name));
}

static fp4_status write_new(const char *path, const char *text, fp4_error *err)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0 && errno == EEXIST)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: it exists; remove it, or choose another name",
                        path);
    if (fd < 0) return fp4_disk_failure(path, "create", err);
    fp4_status status = fp4_write_at(fd, path, text, (int64_t)strlen(text), 0, err);
    if (!status) status = fp4_sync(fd, path, err);
    status = fp4_close(fd, path, status, err);
    if (status) unlink(path);
    return status;
}

static void say_warnings(const fp4_model_layout *layout)
{
    const fp4_model_config *model = &layout->model;
    if (layout->unrecorded.count)
        fp4_say("warning: left out %s with no input in %s",
                fp4_format_count(layout->unrecorded.count, "block").text,
                layout->activations->path);
    if (layout->unread.count)
        fp4_say("warning: left out %s of attention: %s",
                fp4_format_count(layout->unread.count, "weight").text, layout->unread.first.text);
    if (layout->unjoined.count)
        fp4_say("warning: %s of weights that a server fuses had to be split: %s",
                fp4_format_count(layout->unjoined.count, "set").text, layout->unjoined.first.text);
    if (fp4_family_has(model->family, FP4_LIMITED))
        fp4_say(
            "warning: a %s model clamps gate and up to its `swiglu_limit`, and the job does not",
            model->type);
    if (!layout->mxfp4_inputs)
        fp4_say("warning: the job gives MXFP4 weights MXFP4 inputs, and config.json gives some of "
                "them others; set `inputs` in those layers' recipes");
    if (!model->family)
        fp4_say("warning: %s is not a known model type; check that its blocks are "
                "down(%s(gate(x)) * up(x))",
                model->type, model->activation);
}

static void say_summary(const fp4_model_layout *layout, const char *job)
{
    const fp4_checkpoint *all = fp4_checkpoint_of(layout->weights);
    double used = 0, total = 0;
    for (int i = 0; i < all->count; i++) {
        total += (double)all->entries[i].tensor->bytes;
        if (layout->used[i]) used += (double)all->entries[i].tensor->bytes;
    }
    for (const fp4_left_out *kind = layout->left_out; kind->name; kind++)
        if (kind->count > 1)
            fp4_say("left out: %s and %d like it, %s", kind->first->name, kind->count - 1,
                    fp4_format_bytes(kind->bytes).text);
        else
            fp4_say("left out: %s, %s", kind->name, fp4_format_bytes(kind->bytes).text);
    say_warnings(layout);
    fp4_say("%s has %s, with %s of the checkpoint's %s", job ? job : "the job",
            fp4_format_count(layout->block_count, "block").text, fp4_format_bytes(used).text,
            fp4_format_bytes(total).text);
}

static fp4_status write_job(fp4_model_layout *layout, const char *job, fp4_error *err)
{
    fp4_arena *arena = &layout->arena;
    const fp4_job_paths paths = {
        .output = result_name(job, arena),
        .weights = path_from(job, layout->weights->path, arena),
        .activations =
            layout->activations ? path_from(job, layout->activations->path, arena) : NULL};
    const char *text = fp4_arena_keep(arena, fp4_generate_job(layout, &paths));
    if (!job) {
        fputs(text, stdout);
        return FP4_OK;
    }
    const fp4_status status = fp4_check_can_create(job, err);
    return status ? status : write_new(job, text, err);
}

fp4_exit fp4_command_init(const fp4_command_line *arguments)
{
    fp4_model_layout layout;
    fp4_error err;
    const char *folder = arguments->operands.items[0], *job = arguments->job.output;
    fp4_status status = fp4_layout_read(&layout, folder, arguments->activations, &err);
    if (!status) status = write_job(&layout, job, &err);
    if (!status) say_summary(&layout, job);
    fp4_layout_free(&layout);
    return fp4_print_if_error(status, &err);
}
