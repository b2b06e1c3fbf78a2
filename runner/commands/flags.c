#include "runner/commands/command.h"

#include <ctype.h>
#include <getopt.h>

#include "runner/ranks/launch.h"

typedef enum { SWITCH, TEXT, TEXTS } flag_kind;

typedef struct {
    const char *name, *value;
    flag_kind kind;
    size_t offset;
    const char *help;
    char letter;
    const char *key; /* its name in a command's list, where two flags share a name */
} flag;

#define AT(member) offsetof(fp4_command_line, member)

static const char BACKENDS[] = "auto|cpu|cuda|hip";

static const flag flags[] = {
    {"output", "OUT", TEXT, AT(job.output), .letter = 'o',
     .help = "the result file, in place of the job's `output`"},
    {"job", "JOB", TEXT, AT(job.output), .letter = 'o',
     .help = "a new file for the job, in place of standard output"},
    {"activations", "FILE", TEXT, AT(activations),
     .help = "what `fp4run capture` recorded, in place of random inputs"},
    {"backend", BACKENDS, TEXT, AT(backend), .help = "auto takes a GPU where there is one"},
    {"kernel", "NAME", TEXT, AT(kernel),
     .help = "a kernel, or a family such as sm90, or all; see `fp4run devices`"},
    {"tuning", "FILE", TEXT, AT(tuning), .help = "take the kernels and tilings that `tune` found"},
    {"output", "FILE", TEXT, AT(job.output), .letter = 'o', .key = "tuned",
     .help = "a new file for the tuning"},
    {"fresh", "", SWITCH, AT(fresh), .help = "discard what an earlier run has finished"},
    {"only", "PATTERN", TEXTS, AT(job.only),
     .help = "only the layers that match, as in 'ffn1*'; repeatable"},
    {"set", "NAME=VALUE", TEXTS, AT(job.overrides),
     .help = "override a setting, as in timing.repeats=10; repeatable"},
    {"shard", "I/N", TEXT, AT(job.shard),
     .help = "every N-th layer from the I-th, into a file of its own"},
    {"verify", "", SWITCH, AT(verify), .key = "redo-damaged",
     .help = "redo finished items whose inputs or tensors fail their checksums"},
    {"device-memory", "SIZE", TEXT, AT(device_memory),
     .help = "use no more, as in 20G; larger layers run in pieces"},
    {"hang-timeout", "SECONDS", TEXT, AT(hang_timeout),
     .help = "give up on a rank that hangs (default 600; 0 never does)"},
    {"allow-shared-gpu", "", SWITCH, AT(allow_shared_gpu),
     .help = "time although ranks share a GPU"},
    {"verify", "", SWITCH, AT(verify),
     .help = "hold the saved tensors against their checksums; exit with 1 if one fails"},
    {"output", "OUT", TEXT, AT(job.output), .letter = 'o', .key = "merged",
     .help = "the merged file; then every argument is a shard"},
    {"tolerance", "SHARE", TEXT, AT(tolerance),
     .help = "by which outputs may differ, relative to their norm (default 0)"},
    {"time-tolerance", "SHARE", TEXT, AT(time_tolerance),
     .help = "by which a timed layer or its GEMM may be slower (default 0.1)"},
    {"json", "", SWITCH, AT(json),
     .help = "print every field, as an array with an object for each row"},
    {"csv", "", SWITCH, AT(csv), .help = "print every field, as CSV"},
    {"html", "FILE", TEXT, AT(html), .help = "write a page of charts that needs no network"},
    {"worst", "N", TEXT, AT(selection.worst),
     .help = "only the N rows of lowest output SQNR, each with its reason"},
    {"sort", "FIELD", TEXT, AT(selection.sort),
     .help = "by a field that --json prints; -FIELD puts the largest first"},
    {"recipe", "PATTERN", TEXTS, AT(selection.recipes),
     .help = "only the recipes that match, as in 'mxfp4*'; repeatable"},
    {"by-expert", "", SWITCH, AT(selection.by_expert),
     .help = "a row for each expert of the grouped layers"},
    {"status", "", SWITCH, AT(status), .help = "exit as `run` would have"},
    {"seed", "N", TEXT, AT(seed), .help = "the same seed gives the same data (default 0)"},
    {"export", "", SWITCH, AT(for_export),
     .help = "fail if `fp4run export` would refuse the result under the flags below"},
    {"recipe", "[PATTERN=]NAME", TEXTS, AT(recipes), .key = "exported-recipe",
     .help = "for all layers, or those that match, as in 'qkv*=fp8'; repeatable"},
    {"separate", "", SWITCH, AT(separate),
     .help = "let weights that a server fuses differ in scale and format"},
    {"min-sqnr", "DB", TEXT, AT(min_sqnr),
     .help = "leave the layers whose output SQNR is lower unquantized"},
    {"tokens", "N", TEXT, AT(tokens), .help = "the first so many of TEXT, which must have them"},
    {"context", "N", TEXT, AT(context), .help = "tokens in each window (default 512)"},
    {"offload", "FOLDER", TEXT, AT(offload),
     .help = "keep the weights that transformers converts there, and not in memory"},
    {"rank", "", SWITCH, AT(rank), .help = "also measure the KL that each layer costs alone"},
    {"json", "", SWITCH, AT(json), .key = "json-candidates",
     .help = "print an array with an object for each candidate"},
    {"format", "nvfp4|nvfp4a16|mxfp4", TEXT, AT(format),
     .help = "W4A4 in NVFP4 (the default), W4A16 in it, or W4A4 in MXFP4"},
    {"spare", "SHARE", TEXT, AT(spare),
     .help = "keep up to that share of the weights in bf16, where they cost most"},
    {"launcher", "COMMAND", TEXT, AT(launcher),
     .help = "start the job's ranks with it, as in 'srun --mpi=pmix'"},
    {"help", "", SWITCH, AT(help), .letter = 'h', .help = "print this"},
};

enum { FIRST_FLAG_CODE = 256 };

static bool lists(const char *list, const char *word, const char *separator)
{
    for (const char *at = list; *at; at += strspn(at, separator)) {
        const size_t length = strcspn(at, separator);
        if (length == strlen(word) && strncmp(at, word, length) == 0) return true;
        at += length;
    }
    return false;
}

static bool takes(const fp4_command *command, const flag *candidate)
{
    const char *key = candidate->key ? candidate->key : candidate->name;
    return candidate->letter == 'h' || lists(command->flags, key, " ");
}

static void append(fp4_texts *texts, const char *text)
{
    texts->items = fp4_grow(texts->items, texts->count, sizeof text);
    texts->items[texts->count++] = text;
}

/* Whether a later value of a repeatable flag makes an earlier one void. --set replaces a group's
 * members with the group. */
static bool supersedes(const flag *found, const char *later, const char *earlier)
{
    if (found->offset != AT(job.overrides)) return strcmp(later, earlier) == 0;
    const size_t name = strcspn(later, "=");
    return strncmp(later, earlier, name) == 0 && strspn(earlier + name, "=.") > 0;
}

static void warn_if_repeated(const flag *found, const char *value, bool seen, const void *place)
{
    if (!seen || !fp4_launch_is_first()) return;
    if (found->kind == SWITCH) fp4_say("warning: --%s is given twice", found->name);
    const fp4_texts earlier = found->kind == TEXTS
                                  ? *(const fp4_texts *)place
                                  : (fp4_texts){(const char **)place, found->kind == TEXT};
    for (int i = 0; i < earlier.count; i++)
        if (found->kind == TEXT || supersedes(found, value, earlier.items[i]))
            fp4_say("warning: --%s is given twice; %s counts, and %s has no effect", found->name,
                    value, earlier.items[i]);
}

static void store(const flag *found, const char *value, bool seen, fp4_command_line *arguments)
{
    void *place = (char *)arguments + found->offset;
    warn_if_repeated(found, value, seen, place);
    if (found->kind == SWITCH) *(bool *)place = true;
    if (found->kind == TEXT) *(const char **)place = value;
    if (found->kind == TEXTS) append(place, value);
}

static const flag *flag_for(const fp4_command *command, int code)
{
    for (int i = 0; i < FP4_COUNT(flags); i++)
        if (takes(command, &flags[i]) && (code == FIRST_FLAG_CODE + i || code == flags[i].letter))
            return &flags[i];
    return NULL;
}

static fp4_status read_flags(const fp4_command *command, int argc, char **argv,
                             fp4_command_line *arguments, fp4_error *err)
{
    struct option options[FP4_COUNT(flags) + 1] = {0}, *next = options;
    for (int i = 0; i < FP4_COUNT(flags); i++)
        if (takes(command, &flags[i]))
            *next++ =
                (struct option){flags[i].name, flags[i].kind != SWITCH, NULL, FIRST_FLAG_CODE + i};
    bool seen[FP4_COUNT(flags)] = {0};
    const char *letters = flag_for(command, 'o') ? ":ho:" : ":h";
    for (int code; (code = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
        const flag *found = flag_for(command, code);
        if (code == ':') return fp4_fail(err, FP4_ERR_INPUT, "%s needs a value", argv[optind - 1]);
        if (!found && optopt > 0 && optopt < FIRST_FLAG_CODE)
            return fp4_fail(err, FP4_ERR_INPUT, "unknown flag -%c", optopt);
        if (!found) return fp4_fail(err, FP4_ERR_INPUT, "unknown flag %s", argv[optind - 1]);
        /* Python warns of a flag that is given twice itself. */
        store(found, optarg, seen[found - flags] && command->run != fp4_command_python, arguments);
        seen[found - flags] = true;
    }
    while (optind < argc) append(&arguments->operands, argv[optind++]);
    return FP4_OK;
}

static void put_quoted(FILE *out, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=./:,";
    const char *quote = word[0] && !word[strspn(word, plain)] ? "" : "'";
    fprintf(out, " %s", quote);
    for (; *word; word++) *word == '\'' ? fputs("'\\''", out) : fputc(*word, out);
    fputs(quote, out);
}

static char *command_line(int argc, char **argv)
{
    char *line = NULL;
    size_t size;
    FILE *out = fp4_open_text(&line, &size);
    fputs("fp4run", out);
    for (int i = 0; i < argc; i++) put_quoted(out, argv[i]);
    fp4_close_text(out);
    return line;
}

fp4_status fp4_parse_command_line(const fp4_command *command, int argc, char **argv,
                                  fp4_command_line *arguments, fp4_error *err)
{
    *arguments = (fp4_command_line){
        .backend = "auto", .words = {(const char **)argv, argc}, .line = command_line(argc, argv)};
    const fp4_status status = read_flags(command, argc, argv, arguments, err);
    const fp4_texts *operands = &arguments->operands;
    if (status || arguments->help) return status;
    if (operands->count < command->min_operands)
        return fp4_fail(err, FP4_ERR_INPUT, "it needs %s", command->operands);
    if (operands->count > command->max_operands)
        return fp4_fail(err, FP4_ERR_INPUT, "\"%s\" is one argument too many",
                        operands->items[command->max_operands]);
    if (!lists(BACKENDS, arguments->backend, "|"))
        return fp4_fail(err, FP4_ERR_INPUT, "--backend %s is not one of %s", arguments->backend,
                        BACKENDS);
    if (operands->count > 0) arguments->job.path = operands->items[0];
    return FP4_OK;
}

fp4_status fp4_flag_number(const char *name, const char *text, double *value, fp4_error *err)
{
    if (!text) return FP4_OK;
    char *end;
    *value = strtod(text, &end);
    if (end > text && !*end && *value >= 0) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "--%s %s: give a number, 0 or more", name, text);
}

fp4_status fp4_flag_size(const char *name, const char *text, double *bytes, fp4_error *err)
{
    static const char units[] = "KMGT";
    if (!text) return FP4_OK;
    char *end;
    *bytes = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) *bytes = ldexp(*bytes, 10 * (int)(unit - units + 1));
    if (*bytes >= 1 && (!*end || (unit && (!end[1] || lists("B iB", end + 1, " "))))) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "--%s %s: give bytes, or a size such as 512M or 20G", name,
                    text);
}

void fp4_command_line_free(fp4_command_line *arguments)
{
    free(arguments->operands.items);
    free(arguments->job.only.items);
    free(arguments->job.overrides.items);
    free(arguments->selection.recipes.items);
    free(arguments->recipes.items);
    free(arguments->line);
}

void fp4_print_command_help(const fp4_command *command)
{
    printf("usage: fp4run %s [FLAG...] %s\n\n%s.\n\n", command->name, command->operands,
           command->summary);
    for (const flag *own = flags; own < flags + FP4_COUNT(flags); own++) {
        if (!takes(command, own)) continue;
        char letter[] = {'-', own->letter, ',', 0}, spelling[64];
        snprintf(spelling, sizeof spelling, "%3s --%s %s", own->letter ? letter : "", own->name,
                 own->value);
        printf("  %-33s %s\n", spelling, own->help);
    }
}
