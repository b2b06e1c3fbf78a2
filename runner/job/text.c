#include "runner/job/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "io/file.h"
#include "quant/alloc.h"

enum { MOST_BYTES = 64 << 20 };

static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";

/* NULL on success, and otherwise the cause. */
static const char *read_whole(const char *path, char *text)
{
    FILE *file = fopen(path, "rb");
    if (!file) return strerror(errno);
    const size_t length = fread(text, 1, MOST_BYTES + 1, file);
    const int failure = ferror(file) ? errno : 0;
    fclose(file);
    if (failure) return strerror(failure);
    if (strlen(text) < length || text[0] == '\211') return "it is not UTF-8 text";
    return length > MOST_BYTES ? "it is larger than 64 MiB" : NULL;
}

static bool parse(config_t *config, const char *text, fp4_complaints *complaints)
{
    char *folder = fp4_folder_of(complaints->path);
    config_set_include_dir(config, folder);
    free(folder);
    char *ended = fp4_text("%s\n", text); /* libconfig 1.5 needs a newline after a last comment */
    const bool parsed = config_read_string(config, ended);
    free(ended);
    if (parsed) return true;
    const char *included = config_error_file(config), *cause = config_error_text(config);
    const char *fix = strcmp(cause, "syntax error") == 0
                          ? "; look here and just before for a missing quote, comma or bracket"
                          : "";
    if (strstr(cause, "mismatched")) fix = "; write a list that mixes types in ( )";
    fp4_error err;
    fp4_error_set(&err, "%s:%d: %s%s", included ? included : complaints->path,
                  config_error_line(config), cause, fix);
    return fp4_complain_as_is(complaints, err.text);
}

char *fp4_job_parse(config_t *config, fp4_complaints *complaints)
{
    char *raw = fp4_calloc(MOST_BYTES + 2, 1), *text = NULL; /* untouched pages cost nothing */
    const char *why = read_whole(complaints->path, raw);
    const size_t mark = strlen(BYTE_ORDER_MARK);
    const char *start = raw + (strncmp(raw, BYTE_ORDER_MARK, mark) == 0 ? mark : 0);
    if (why)
        fp4_complain(complaints, NULL, "%s; name a job file", why);
    else if (parse(config, start, complaints))
        text = fp4_text("%s", start);
    free(raw);
    return text;
}
