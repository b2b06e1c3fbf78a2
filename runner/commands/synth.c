#include <errno.h>
#include <stdatomic.h>

#include "io/file.h"
#include "io/result/builder.h"
#include "quant/random.h"
#include "runner/commands/command.h"

enum { CHUNK = 1 << 20 };

typedef struct {
    const char *name; /* with no slash in front */
    fp4_dims dims;
    int64_t offset;
} tensor;

typedef struct {
    const char *path;
    uint64_t seed;
    tensor *tensors;
    int count;
} request;

/* Whether one name is the other, or a group above it. */
static bool clash(const char *a, const char *b)
{
    while (*a && *a == *b) a++, b++;
    return (!*a && (!*b || *b == '/')) || (!*b && *a == '/');
}

static bool is_plain_path(const char *name)
{
    char *wrapped = fp4_text("/%s/", name);
    const bool plain = !strstr(wrapped, "//") && !strstr(wrapped, "/./");
    free(wrapped);
    return plain;
}

static fp4_status add_tensor(request *all, const char *text, fp4_arena *arena, fp4_error *err)
{
    tensor *own = &all->tensors[all->count];
    const char *name = text + (text[0] == '/'), *equals = strrchr(name, '=');
    if (equals) own->name = fp4_arena_keep(arena, fp4_text("%.*s", (int)(equals - name), name));
    if (!equals || !is_plain_path(own->name) || !fp4_dims_parse(equals + 1, &own->dims))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "\"%s\" is not NAME=SHAPE with up to %d sizes and 2^44 elements; write one "
                        "like x=256x1024",
                        text, FP4_MAX_RANK);
    for (int i = 0; i < all->count; i++)
        if (clash(all->tensors[i].name, own->name))
            return fp4_fail(err, FP4_ERR_INPUT, "the names %s and %s clash; change one",
                            all->tensors[i].name, own->name);
    all->count++;
    return FP4_OK;
}

static fp4_status read_request(const fp4_command_line *arguments, request *all, fp4_arena *arena,
                               fp4_error *err)
{
    const fp4_texts *operands = &arguments->operands;
    const char *seed = arguments->seed ? arguments->seed : "0";
    char *end;
    errno = 0;
    *all = (request){.path = operands->items[0], .seed = (uint64_t)strtoll(seed, &end, 10)};
    if (end == seed || *end || errno)
        return fp4_fail(err, FP4_ERR_INPUT, "--seed %s: give a whole number", seed);
    all->tensors = fp4_arena_array(arena, operands->count, sizeof(tensor));
    fp4_dims dims;
    if (strchr(all->path, '=') && fp4_dims_parse(strrchr(all->path, '=') + 1, &dims))
        return fp4_fail(err, FP4_ERR_INPUT, "%s is a tensor; put the new file's name first",
                        all->path);
    fp4_status status = FP4_OK;
    for (int i = 1; !status && i < operands->count; i++)
        status = add_tensor(all, operands->items[i], arena, err);
    if (!status) status = fp4_check_absent(all->path, err);
    return status ? status : fp4_check_can_create(all->path, err);
}

static fp4_status fill(int fd, const request *all, const tensor *own, fp4_error *err)
{
    const uint64_t key = fp4_random_key(all->seed, own->name);
    const int64_t total = fp4_dims_count(&own->dims), size = sizeof(fp4_bf16);
    atomic_bool failed = false;
#pragma omp parallel for schedule(dynamic)
    for (int64_t first = 0; first < total; first += CHUNK) {
        if (failed) continue;
        const int64_t count = fp4_min(CHUNK, total - first);
        fp4_bf16 *values = fp4_calloc(count, size);
        fp4_error why;
        fp4_random_normal(key, first, count, values);
        if (fp4_write_at(fd, all->path, values, count * size, own->offset + first * size, &why) &&
            !atomic_exchange(&failed, true))
            *err = why;
        free(values);
    }
    return failed ? FP4_ERR_DISK : FP4_OK;
}

static fp4_status write_file(const request *all, fp4_error *err)
{
    fp4_file_builder *builder = fp4_builder_open(all->path, NULL);
    for (tensor *own = all->tensors; own < all->tensors + all->count; own++)
        own->offset = fp4_builder_add(builder, own->name, FP4_ELEMENT_BF16, &own->dims, NULL);
    int fd;
    fp4_status status = fp4_builder_finish(builder, &fd, err);
    for (int i = 0; !status && i < all->count; i++) status = fill(fd, all, &all->tensors[i], err);
    return fp4_builder_publish(builder, status, err);
}

fp4_exit fp4_command_synth(const fp4_command_line *arguments)
{
    fp4_arena arena = {0};
    fp4_error err;
    request all;
    fp4_status status = read_request(arguments, &all, &arena, &err);
    if (!status) status = write_file(&all, &err);
    fp4_arena_free(&arena);
    return fp4_print_if_error(status, &err);
}
