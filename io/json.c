#include "io/json.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file.h"
#include "io/text.h"
#include "quant/alloc.h"
#include "quant/number.h"

/* How a marked string begins. Its remainder is the token as the file had it. */
static const char MARK[] = "\"fp4run keeps this verbatim: ";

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

/* The length of the string, word or number that begins at `at`; otherwise 1. */
static size_t token_length(const char *at)
{
    if (*at != '"') return fp4_max((int64_t)strspn(at, "+-.0123456789EINaefinty"), 1);
    size_t length = 1;
    while (at[length] && at[length] != '"') length += at[length] == '\\' && at[length + 1] ? 2 : 1;
    return length + (at[length] == '"');
}

static bool only_python_reads(const char *token, size_t length)
{
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (int i = 0; i < FP4_COUNT(words); i++)
        if (length == strlen(words[i]) && memcmp(token, words[i], length) == 0) return true;
    json_error_t why = {0};
    json_t *value = length > 1 ? json_loadb(token, length, JSON_DECODE_ANY, &why) : json_null();
    const bool refused = !value;
    json_decref(value);
    /* Of strings, Jansson refuses those with an escaped zero or half a surrogate pair. */
    return refused && (json_error_code(&why) == json_error_numeric_overflow ||
                       (*token == '"' && memmem(token, length, "\\u", 2)));
}

/* Parses a text after turning each token that only Python reads into a marked string. */
static json_t *parse_as_python(const char *text, json_error_t *why)
{
    char *marked;
    size_t size;
    FILE *out = fp4_open_text(&marked, &size);
    for (size_t length; *text; text += length) {
        length = token_length(text);
        const bool mark = only_python_reads(text, length);
        if (mark) fputs(MARK, out);
        for (size_t i = 0; i < length; i++) {
            if (mark && strchr("\"\\", text[i])) fputc('\\', out);
            fputc(text[i], out);
        }
        if (mark) fputc('"', out);
    }
    fp4_close_text(out);
    json_t *value = json_loadb(marked, size, 0, why);
    free(marked);
    return value;
}

fp4_status fp4_json_read(int fd, const char *path, int64_t offset, int64_t length,
                         fp4_json_dialect dialect, json_t **value, json_error_t *why,
                         fp4_error *err)
{
    *value = NULL;
    if (length > FP4_LONGEST_JSON)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: it has more than %d MB of JSON; download it again",
                        path, FP4_LONGEST_JSON / 1000000);
    char *text = fp4_calloc(length + 1, 1);
    fp4_status status = fp4_read_at(fd, path, text, length, offset, err);
    if (!status && has_too_many_values(text, length))
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "%s: its JSON has more than %d values; put fewer tensors in one file",
                          path, FP4_MAX_JSON_VALUES);
    const bool strict = dialect == FP4_JSON_STRICT;
    if (!status) *value = json_loadb(text, length, strict ? JSON_REJECT_DUPLICATES : 0, why);
    if (!status && !*value && !strict) *value = parse_as_python(text, why);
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
    if (fp4_json_read(fd, path, skipped, about.st_size - skipped, FP4_JSON_PYTHON, object, &why,
                      err))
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

char *fp4_json_format(const json_t *value)
{
    char *marked = json_dumps(value, JSON_INDENT(2)), *text;
    if (!marked) fp4_no_memory();
    size_t size;
    FILE *out = fp4_open_text(&text, &size);
    for (const char *at = marked, *end; *at; at = end) {
        end = at + token_length(at);
        if (strncmp(at, MARK, strlen(MARK)) != 0)
            fwrite(at, 1, end - at, out);
        else
            for (at += strlen(MARK); at < end - 1; at++) fputc(*at == '\\' ? *++at : *at, out);
    }
    fputc('\n', out);
    fp4_close_text(out);
    free(marked);
    return text;
}
