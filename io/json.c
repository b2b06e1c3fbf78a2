#include "io/json.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file.h"
#include "quant/alloc.h"

/* Counts values without parsing: every one but the first follows a comma or an opening bracket that
 * is not in a string. */
static bool has_too_many_values(const char *text, int64_t length)
{
    int values = 0;
    bool quoted = false;
    for (int64_t i = 0; i < length && values <= FP4_MAX_JSON_VALUES; i++) {
        if (text[i] == '"') quoted = !quoted;
        if (text[i] == '\\')
            i++;
        else if (!quoted)
            values += text[i] == ',' || text[i] == '[' || text[i] == '{';
    }
    return values > FP4_MAX_JSON_VALUES;
}

fp4_status fp4_json_read(int fd, const char *path, int64_t offset, int64_t length, size_t flags,
                         json_t **value, json_error_t *why, fp4_error *err)
{
    *value = NULL;
    if (length > FP4_LONGEST_JSON)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: it has more than %d MB of JSON; download it again",
                        path, FP4_LONGEST_JSON / 1000000);
    char *text = fp4_calloc(length, 1);
    fp4_status status = fp4_read_at(fd, path, text, length, offset, err);
    if (!status && has_too_many_values(text, length))
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "%s: its JSON has more than %d values; put fewer tensors in one file",
                          path, FP4_MAX_JSON_VALUES);
    if (!status) *value = json_loadb(text, length, flags, why);
    free(text);
    return status;
}

static fp4_status load_object(int fd, const char *path, json_t **object, fp4_error *err)
{
    static const char mark[] = "\xEF\xBB\xBF";
    char start[sizeof mark] = "";
    struct stat about;
    json_error_t why;
    if (fstat(fd, &about) != 0 || !S_ISREG(about.st_mode))
        return fp4_fail(err, FP4_ERR_INPUT, "%s: not a regular file; download it again", path);
    const ssize_t got = pread(fd, start, strlen(mark), 0), skipped = strcmp(start, mark) ? 0 : got;
    if (fp4_json_read(fd, path, skipped, about.st_size - skipped, 0, object, &why, err))
        return FP4_ERR_INPUT;
    if (!*object)
        return fp4_fail(err, FP4_ERR_INPUT, "%s:%d: %s; repair it, or download it again", path,
                        why.line > 0 ? why.line : 1, why.text);
    if (json_is_object(*object)) return FP4_OK;
    json_decref(*object);
    *object = NULL;
    return fp4_fail(err, FP4_ERR_INPUT, "%s: it holds no JSON object; download it again", path);
}

fp4_status fp4_json_load(const char *path, json_t **object, fp4_error *err)
{
    *object = NULL;
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* never block on a pipe */
    if (fd < 0)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: %s; download the whole checkpoint", path,
                        strerror(errno));
    const fp4_status status = load_object(fd, path, object, err);
    close(fd);
    return status;
}
