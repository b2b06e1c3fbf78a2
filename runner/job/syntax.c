#include "runner/job/parse.h"

#include <string.h>

#include "quant/alloc.h"

static const char OPENERS[] = "{([", CLOSERS[] = "})]";

static bool is_mark(const fp4_lexer *token, const char *marks)
{
    return token->kind == FP4_TOKEN_MARK && strchr(marks, token->text[0]);
}

static bool in_list(const fp4_syntax *self)
{
    return self->depth > 0 && self->open[self->depth].bracket != '{';
}

static fp4_status unexpected(const fp4_lexer *token, const char *fix, fp4_error *err)
{
    const size_t length = token->at - token->start;
    if (token->kind == FP4_TOKEN_END)
        return fp4_fail(err, FP4_ERR_INPUT, "syntax error at the end: %s", fix);
    return fp4_fail(err, FP4_ERR_INPUT, "syntax error at `%.*s`: %s",
                    length < 80 ? (int)length : 80, token->start, fix);
}

/* Starts a new line of output whenever the source line changes. libconfig records the line of each
 * setting's name or list element, and `locations` maps that line back to the source. */
static void move_to(fp4_syntax *self, fp4_location location)
{
    if (self->location_count > 0) {
        const fp4_location *last = &self->locations[self->location_count - 1];
        if (last->line == location.line && last->path == location.path) return;
        fputc('\n', self->out);
    }
    self->locations = fp4_grow(self->locations, self->location_count, sizeof location);
    self->locations[self->location_count++] = location;
}

static fp4_status put_string(fp4_syntax *self, const char *text, fp4_error *err)
{
    self->text_length += strlen(text);
    if (self->text_length > FP4_LONGEST_TEXT)
        return fp4_fail(err, FP4_ERR_INPUT, "these texts join to more than %d bytes; shorten them",
                        FP4_LONGEST_TEXT);
    fputc('"', self->out);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        *at < ' ' || *at == '"' || *at == '\\' ? fprintf(self->out, "\\x%02x", *at)
                                               : fputc(*at, self->out);
    fputc('"', self->out);
    return FP4_OK;
}

static fp4_status open_bracket(fp4_syntax *self, char bracket, fp4_location location,
                               fp4_error *err)
{
    if (self->depth == FP4_DEEPEST_NESTING)
        return fp4_fail(err, FP4_ERR_INPUT, "brackets nest more than %d deep; close some",
                        FP4_DEEPEST_NESTING);
    const bool inputs = self->depth++ == 0 && strcmp(self->name, "inputs") == 0;
    self->open[self->depth].bracket = bracket;
    self->open[self->depth].location = location;
    self->open[self->depth].entries = 0;
    self->open[self->depth].max_settings = inputs ? FP4_MAX_INPUTS : FP4_MAX_SETTINGS;
    self->state = FP4_WANTS_ENTRY;
    fputc(bracket == '{' ? '{' : '(', self->out);
    return FP4_OK;
}

/* The end of the text counts as the closing bracket of the job itself. */
static fp4_status close_bracket(fp4_syntax *self, const fp4_lexer *token, fp4_location *location,
                                fp4_error *err)
{
    if (self->depth == 0 && token->kind == FP4_TOKEN_END) return FP4_OK;
    if (self->depth == 0) return unexpected(token, "it closes nothing; remove it", err);
    const char opener = self->open[self->depth].bracket;
    const char closer = CLOSERS[strchr(OPENERS, opener) - OPENERS];
    const fp4_location opened = self->open[self->depth].location;
    if (token->kind == FP4_TOKEN_END) {
        *location = opened;
        return fp4_fail(err, FP4_ERR_INPUT, "syntax error: this `%c` is never closed; add `%c`",
                        opener, closer);
    }
    if (token->text[0] != closer)
        return fp4_fail(
            err, FP4_ERR_INPUT,
            "syntax error at `%s`: the `%c` of line %d is still open; close it with `%c`",
            token->text, opener, opened.line, closer);
    fputc(opener == '{' ? '}' : ')', self->out);
    self->depth--;
    self->state = FP4_HAS_VALUE;
    return FP4_OK;
}

static fp4_status take_value(fp4_syntax *self, const fp4_lexer *token, fp4_location location,
                             fp4_error *err)
{
    if (++self->values > FP4_MAX_VALUES)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "the job has more than %d values; shorten it with `each`, or split it",
                        FP4_MAX_VALUES);
    self->state = FP4_HAS_VALUE;
    self->text_length = 0;
    if (is_mark(token, OPENERS)) return open_bracket(self, token->text[0], location, err);
    if (token->kind == FP4_TOKEN_STRING) return put_string(self, token->text, err);
    if (token->kind == FP4_TOKEN_NAME)
        return unexpected(
            token, "a value belongs here; put text in double quotes, and settings in { }", err);
    if (token->kind != FP4_TOKEN_SCALAR)
        return unexpected(token, "a value is missing; add it", err);
    fputs(token->text, self->out);
    return FP4_OK;
}

static fp4_status take_name(fp4_syntax *self, const fp4_lexer *token, fp4_location location,
                            fp4_error *err)
{
    const int max = self->depth ? self->open[self->depth].max_settings : FP4_MAX_SETTINGS;
    if (token->kind != FP4_TOKEN_NAME)
        return unexpected(token,
                          "a setting's name belongs here, without quotes; put several values in "
                          "[ ], and write 1000.5 for a number",
                          err);
    if (token->text[0] == '_' || strpbrk(token->text, ".+"))
        return unexpected(token,
                          "a name begins with a letter and has no dot; nest settings as in timing "
                          "= { repeats = 9; }, and give tensor names as values",
                          err);
    if (++self->open[self->depth].entries > max)
        return fp4_fail(err, FP4_ERR_INPUT, "this group has more than %d settings; remove some",
                        max);
    if (self->open[self->depth].entries > 1) fputc(';', self->out);
    move_to(self, location);
    fprintf(self->out, "%s=", strcpy(self->name, token->text));
    self->state = FP4_WANTS_EQUALS;
    return FP4_OK;
}

static fp4_status take_entry(fp4_syntax *self, const fp4_lexer *token, fp4_location *location,
                             fp4_error *err)
{
    if (token->kind == FP4_TOKEN_END || is_mark(token, CLOSERS))
        return close_bracket(self, token, location, err);
    if (is_mark(token, ";,")) return unexpected(token, "it separates nothing; remove it", err);
    if (!in_list(self)) return take_name(self, token, *location, err);
    if (self->open[self->depth].entries++) fputc(',', self->out);
    move_to(self, *location);
    return take_value(self, token, *location, err);
}

/* libconfig joins adjacent strings. That is refused in a list, where it would hide a missing
 * comma. */
static fp4_status follow_value(fp4_syntax *self, const fp4_lexer *token, fp4_location *location,
                               fp4_error *err)
{
    if (is_mark(token, in_list(self) ? "," : ",;")) {
        self->state = FP4_WANTS_ENTRY;
        return FP4_OK;
    }
    if (in_list(self) && is_mark(token, ";"))
        return unexpected(token, "the list is still open; close it, or write a comma", err);
    if (in_list(self) && token->kind != FP4_TOKEN_END && !is_mark(token, CLOSERS))
        return unexpected(token, "missing comma; put one before it, or close the list", err);
    if (self->after_string && token->kind == FP4_TOKEN_STRING)
        return put_string(self, token->text, err);
    return take_entry(self, token, location, err);
}

fp4_status fp4_syntax_take(fp4_syntax *self, const fp4_lexer *token, fp4_location *location,
                           fp4_error *err)
{
    fp4_status status = FP4_OK;
    switch (self->state) {
    case FP4_WANTS_ENTRY: status = take_entry(self, token, location, err); break;
    case FP4_WANTS_VALUE: status = take_value(self, token, *location, err); break;
    case FP4_HAS_VALUE: status = follow_value(self, token, location, err); break;
    case FP4_WANTS_EQUALS:
        self->state = FP4_WANTS_VALUE;
        if (is_mark(token, "=:")) break;
        *location = self->locations[self->location_count - 1];
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "syntax error: `%s` has no value; write %s = ...; or, if it is text, "
                          "check the quotes before it",
                          self->name, self->name);
    }
    self->after_string = token->kind == FP4_TOKEN_STRING;
    return status;
}
