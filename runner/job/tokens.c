#include "runner/job/parse.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "quant/alloc.h"
#include "runner/say.h"

#define BAD(...) fp4_fail(err, FP4_ERR_INPUT, "syntax error: " __VA_ARGS__)

static const char INCLUDE[] = "@include";

/* White space, with the invisible characters that come along when text is pasted or files are
 * joined: no-break spaces, zero-width spaces and byte-order marks. */
static const char *const BLANKS[] = {" ", "\t", "\f", "\v", "\u00A0", "\u202F", "\u200B", "\uFEFF"};

/* The last two are the single bytes that Windows-1252 uses. */
static const char *const CURLY_QUOTES[] = {"“", "”", "„", "‘", "’", "\x93", "\x94"};

/* The length of the entry of `list` that `text` begins with, or 0 if there is none. */
static size_t match(const char *text, const char *const *list, int count)
{
    for (int i = 0; i < count; i++)
        if (*text == *list[i] && strncmp(text, list[i], strlen(list[i])) == 0)
            return strlen(list[i]);
    return 0;
}

static bool ends_line(const char *at)
{
    return at[0] == '\n' || (at[0] == '\r' && at[1] != '\n');
}

static fp4_status skip_gaps(fp4_lexer *s, fp4_error *err)
{
    for (const char *end; *s->at; s->at = end) {
        if (s->at[0] == '#' || strncmp(s->at, "//", 2) == 0) {
            end = s->at + strcspn(s->at, "\r\n");
        } else if (strncmp(s->at, "/*", 2) == 0) {
            end = strstr(s->at + 2, "*/");
            if (!end) return BAD("this comment is never closed; end it with */");
            end += 2;
        } else {
            end = s->at + (strchr("\r\n", *s->at) ? 1 : match(s->at, BLANKS, FP4_COUNT(BLANKS)));
            if (end == s->at) break;
        }
        for (const char *at = s->at; at < end; at++) s->line += ends_line(at);
    }
    return FP4_OK;
}

/* s->at is a backslash. Moves past the escape, and gives its byte. */
static fp4_status read_escape(fp4_lexer *s, char *byte, fp4_error *err)
{
    const unsigned char *after = (const unsigned char *)++s->at;
    *byte = '\\';
    if (after[0] == '\\' || after[0] == '"') {
        *byte = *s->at++;
    } else if (tolower(after[0]) == 'x' && isxdigit(after[1]) && isxdigit(after[2])) {
        *byte = (char)strtol((char[]){s->at[1], s->at[2], 0}, NULL, 16);
        s->at += 3;
        if (!*byte) return BAD("\\x00 would cut the text short; remove it");
    } else if (after[0] && strchr("nrtf", after[0])) {
        *byte = "\n\r\t\f"[strcspn("nrtf", (char[]){*s->at++, 0})];
    }
    return FP4_OK;
}

static bool is_utf8(const char *text, int length)
{
    char *printable = fp4_make_printable(fp4_text("%.*s", length, text));
    bool sound = true;
    for (int i = 0; i < length; i++) sound &= isascii(text[i]) || printable[i] == text[i];
    free(printable);
    return sound;
}

static fp4_status read_string(fp4_lexer *s, fp4_error *err)
{
    s->at++;
    int length = 0;
    for (; *s->at != '"'; length++) {
        if (!*s->at || strchr("\r\n", *s->at))
            return BAD("a quote is not closed on its line; add the \" that is missing");
        if (length == FP4_LONGEST_TEXT)
            return fp4_fail(err, FP4_ERR_INPUT, "a text is longer than %d bytes; shorten it",
                            FP4_LONGEST_TEXT);
        if (*s->at != '\\')
            s->text[length] = *s->at++;
        else if (read_escape(s, &s->text[length], err))
            return FP4_ERR_INPUT;
    }
    s->text[length] = 0;
    s->at++;
    return FP4_OK;
}

static fp4_status read_include(fp4_lexer *s, fp4_error *err)
{
    s->kind = FP4_TOKEN_INCLUDE;
    s->at += strlen(INCLUDE);
    s->at += strspn(s->at, " \t");
    if (*s->at == '"') return read_string(s, err);
    return BAD("@include names no file; write @include \"common.cfg\"");
}

/* Rewrites a number so that libconfig reads it exactly. Integers always have 64 bits, and are
 * hexadecimal or else decimal, even with leading zeros. */
static fp4_status respell_number(char *word, size_t size, fp4_error *err)
{
    const bool hexadecimal = strncasecmp(word, "0x", 2) == 0;
    char *end;
    errno = 0;
    /* May set the sign bit, as in libconfig. */
    const bool as_bits = hexadecimal && strchr(word, 'L');
    const long long integer =
        as_bits ? (long long)strtoull(word, &end, 16) : strtoll(word, &end, hexadecimal ? 16 : 10);
    if (end > word && (!*end || strcmp(end, "L") == 0 || strcmp(end, "LL") == 0)) {
        if (errno)
            return fp4_fail(err, FP4_ERR_INPUT, "%s is out of range; give less than 2^63", word);
        snprintf(word, size, "%lldL", integer);
        return FP4_OK;
    }
    errno = 0;
    const double real = strtod(word, &end);
    if (*end || word[strspn(word, "0123456789+-.eE")])
        return BAD("%s is no number; write one like 4096 or 0.5, or put text in double quotes",
                   word);
    if (errno)
        return fp4_fail(err, FP4_ERR_INPUT, "%s is out of range; give %g to %g in size, or 0", word,
                        DBL_MIN, DBL_MAX);
    snprintf(word, size, "%.17e", real);
    return FP4_OK;
}

static bool is_in_word(char c)
{
    return isalnum((unsigned char)c) || (c && strchr("_*+-.", c));
}

static fp4_status read_word(fp4_lexer *s, fp4_error *err)
{
    while (is_in_word(*s->at)) s->at++;
    if (s->at - s->start > FP4_LONGEST_WORD)
        return fp4_fail(err, FP4_ERR_INPUT, "a name or number is longer than %d bytes; shorten it",
                        FP4_LONGEST_WORD);
    *(char *)mempcpy(s->text, s->start, s->at - s->start) = 0;
    const bool number = strchr("0123456789+-.", s->text[0]);
    const bool truth = strcasecmp(s->text, "true") == 0 || strcasecmp(s->text, "false") == 0;
    s->kind = number || truth ? FP4_TOKEN_SCALAR : FP4_TOKEN_NAME;
    return number ? respell_number(s->text, sizeof s->text, err) : FP4_OK;
}

static fp4_status explain_stray(const char *at, fp4_error *err)
{
    int length = 1;
    while (length < 4 && (at[length] & 0xC0) == 0x80) length++;
    if (fp4_has_curly_quote(at, at + 1))
        return BAD("curly quotes; write a straight \" on both sides of a text");
    if (*at == '\'') return BAD("single quotes; write \" on both sides of a text");
    if (isascii(*at) ? !isgraph(*at) : !is_utf8(at, length))
        return BAD("stray byte 0x%02X; remove it, or save the file as UTF-8", (unsigned char)*at);
    return BAD("stray `%.*s`; outside of double quotes and # comments, use only ASCII names, "
               "numbers and = ; , ( ) [ ] { }",
               isascii(*at) ? 1 : length, at);
}

static fp4_status read_token(fp4_lexer *s, fp4_error *err)
{
    s->text[0] = *s->at;
    s->text[1] = 0;
    s->kind = !*s->at ? FP4_TOKEN_END : *s->at == '"' ? FP4_TOKEN_STRING : FP4_TOKEN_MARK;
    if (s->kind == FP4_TOKEN_END) return FP4_OK;
    if (s->kind == FP4_TOKEN_STRING) return read_string(s, err);
    if (strncmp(s->at, INCLUDE, strlen(INCLUDE)) == 0) return read_include(s, err);
    if (is_in_word(*s->at)) return read_word(s, err);
    if (!strchr("=:;,()[]{}", *s->at)) return explain_stray(s->at, err);
    s->at++;
    return FP4_OK;
}

fp4_status fp4_next_token(fp4_lexer *s, fp4_error *err)
{
    const fp4_status status = skip_gaps(s, err);
    s->start = s->at;
    return status ? status : read_token(s, err);
}

bool fp4_has_curly_quote(const char *text, const char *end)
{
    for (const char *at = text; at < end; at++) {
        const size_t length = match(at, CURLY_QUOTES, FP4_COUNT(CURLY_QUOTES));
        const bool within_character = at > text && !isascii(at[-1]);
        if (length > 1 || (length == 1 && !within_character)) return true;
    }
    return false;
}
