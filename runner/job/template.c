#include "runner/job/template.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "quant/alloc.h"

typedef struct {
    char *text;
    size_t length;
} buffer;

static void put(buffer *out, char c)
{
    out->text = fp4_grow(out->text, out->length, 1);
    out->text[out->length++] = c;
}

static void put_text(buffer *out, const char *text, bool escape)
{
    for (; *text; text++) {
        if (*text == '{' && escape) put(out, '{');
        put(out, *text);
    }
}

static const char *value_of(const fp4_variables *variables, const char *name, int length)
{
    for (int i = 0; i < variables->count; i++)
        if (strncmp(variables->names[i], name, length) == 0 && !variables->names[i][length])
            return variables->values[i];
    return NULL;
}

/* `at` is a brace that opens a variable. Gives the brace that closes it, or NULL. */
static const char *put_variable(buffer *out, const char *at, const fp4_variables *variables,
                                bool keep_g, fp4_error *err)
{
    const char *end = strchr(at, '}');
    if (!end) return fp4_fail(err, NULL, "a brace is never closed; write {{ for a plain brace");
    const int length = (int)(end - at - 1);
    const bool is_g = length == 1 && at[1] == 'g';
    const char *value = value_of(variables, at + 1, length);
    if (value)
        put_text(out, value, keep_g);
    else if (is_g && keep_g)
        put_text(out, "{g}", false);
    else if (is_g)
        return fp4_fail(err, NULL, "{g} belongs only in the names of inputs and weights");
    else
        return fp4_fail(err, NULL,
                        "{%.*s} has no value; define it in `each`, or write {{ for a plain brace",
                        length, at + 1);
    return end;
}

char *fp4_template_fill(const char *text, const fp4_variables *variables, bool keep_g,
                        fp4_error *err)
{
    buffer out = {0};
    for (const char *at = text; *at; at++) {
        if (at[0] != '{') {
            put(&out, *at);
        } else if (at[1] == '{') {
            put_text(&out, "{", keep_g);
            at++;
        } else if (!(at = put_variable(&out, at, variables, keep_g, err))) {
            free(out.text);
            return NULL;
        }
    }
    put(&out, 0);
    return out.text;
}

bool fp4_template_has_g(const char *text)
{
    for (const char *at = strchr(text, '{'); at; at = strchr(at + 2, '{'))
        if (at[1] == 'g') return true;
    return false;
}

char *fp4_template_fill_g(const char *text, int g)
{
    char number[16];
    snprintf(number, sizeof number, "%d", g);
    const fp4_variables only_g = {.count = 1, .names = {"g"}, .values = {number}};
    fp4_error unused;
    return fp4_template_fill(text, &only_g, false, &unused);
}
