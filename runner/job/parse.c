#include "runner/job/parse.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "io/text.h"
#include "quant/alloc.h"

typedef struct {
    fp4_diagnostics *diagnostics;
    fp4_syntax syntax;
    FILE *whole; /* gets the text as it was written; NULL if nothing may be included */
    size_t room; /* how many more bytes of text may be read */
    int includes, depth;
} parser;

static bool take_text(parser *self, const char *path, const char *text);

static bool diagnose_at(parser *self, fp4_location location, fp4_error *err)
{
    fp4_error_prefix(err, "%s:%d", location.path, location.line);
    return fp4_diagnose_verbatim(self->diagnostics, err->text);
}

static const char *beside(parser *self, const char *file, const char *name)
{
    const char *slash = name[0] == '/' ? NULL : strrchr(file, '/');
    return fp4_arena_keep(&self->diagnostics->paths,
                          fp4_text("%.*s%s", slash ? (int)(slash + 1 - file) : 0, file, name));
}

/* An included file is looked for beside the job first, and then beside the file that includes
 * it. */
static char *read_included(parser *self, const char *from, const char *name, const char **path,
                           fp4_error *err)
{
    struct stat about;
    const char *by_job = beside(self, self->diagnostics->path, name);
    *path = beside(self, from, name);
    if (stat(by_job, &about) == 0) *path = by_job;
    if (stat(*path, &about) == 0 && !S_ISREG(about.st_mode))
        return fp4_fail(err, NULL, "it is a %s; name a file of settings",
                        S_ISDIR(about.st_mode) ? "directory" : "pipe or a device");
    if (self->depth == FP4_DEEPEST_INCLUDE)
        return fp4_fail(err, NULL, "includes nest more than %d deep; let no file include itself",
                        FP4_DEEPEST_INCLUDE);
    if (++self->includes > FP4_MAX_INCLUDES)
        return fp4_fail(err, NULL, "the job has more than %d includes; join some files",
                        FP4_MAX_INCLUDES);
    return fp4_text_file_read(*path, &self->room, err);
}

static bool include(parser *self, fp4_location location, const char *name)
{
    fp4_error err;
    const char *path;
    char *text = read_included(self, location.path, name, &path, &err);
    if (!text) {
        fp4_error_prefix(&err, "@include %s", path);
        return diagnose_at(self, location, &err);
    }
    self->depth++;
    const bool taken = take_text(self, path, text);
    self->depth--;
    fputc('\n', self->whole); /* the included file may end in a comment without a newline */
    free(text);
    return taken;
}

/* A curly quote in place of a closing quote causes an error only at some later token, so the
 * message mentions any curly quotes on the line. */
static bool diagnose_token(parser *self, const char *text, const fp4_lexer *token,
                           fp4_location location, fp4_error *err)
{
    const char *line = token->start;
    while (line > text && !strchr("\r\n", line[-1])) line--;
    const fp4_error cause = *err;
    if (fp4_has_curly_quote(line, token->at))
        fp4_error_set(err, "%s (this line has curly quotes, which do not end a text)", cause.text);
    return diagnose_at(self, location, err);
}

static bool take_text(parser *self, const char *path, const char *text)
{
    fp4_lexer token = {.at = text, .line = 1};
    const char *copied = text;
    do {
        fp4_error err;
        fp4_status status = fp4_next_token(&token, &err);
        fp4_location location = {path, token.line};
        const bool includes = token.kind == FP4_TOKEN_INCLUDE && self->whole;
        const bool goes_on = token.kind == FP4_TOKEN_END && self->depth > 0;
        if (!status && !includes && !goes_on)
            status = fp4_syntax_take(&self->syntax, &token, &location, &err);
        if (status) return diagnose_token(self, text, &token, location, &err);
        if (!includes) continue;
        fwrite(copied, 1, token.start - copied, self->whole);
        copied = token.at;
        if (!include(self, location, token.text)) return false;
    } while (token.kind != FP4_TOKEN_END);
    if (self->whole) fputs(copied, self->whole);
    return true;
}

static bool parse(parser *self, config_t *config, const char *text)
{
    char *plain = NULL;
    size_t size;
    self->syntax.out = fp4_open_text(&plain, &size);
    const bool taken = take_text(self, self->diagnostics->path, text);
    fp4_close_text(self->syntax.out);
    self->diagnostics->locations = self->syntax.locations;
    const bool parsed = taken && config_read_string(config, plain);
    free(plain);
    if (parsed || !taken) return parsed;
    /* After our own checks, the only error that libconfig can still find is a duplicate name. */
    fp4_error err;
    fp4_error_set(&err, "%s; keep one", config_error_text(config));
    return diagnose_at(self, fp4_location_of_line(self->diagnostics, config_error_line(config)),
                       &err);
}

char *fp4_job_parse(config_t *config, fp4_diagnostics *diagnostics)
{
    parser self = {.diagnostics = diagnostics, .room = FP4_MAX_JOB_BYTES};
    fp4_error err;
    char *text = fp4_text_file_read(diagnostics->path, &self.room, &err), *whole = NULL;
    if (!text) {
        fp4_diagnose(diagnostics, NULL, "%s", err.text);
        return NULL;
    }
    size_t size;
    self.whole = fp4_open_text(&whole, &size);
    const bool parsed = parse(&self, config, text);
    fp4_close_text(self.whole);
    free(text);
    if (parsed) return whole;
    free(whole);
    return NULL;
}

bool fp4_settings_parse(config_t *config, const char *text, fp4_error *err)
{
    fp4_diagnostics own = {.path = ""};
    const bool parsed = parse(&(parser){.diagnostics = &own}, config, text);
    if (!parsed) fp4_error_set(err, "%s", strchr(own.texts[0], ' ') + 1);
    fp4_diagnostics_free(&own);
    return parsed;
}
