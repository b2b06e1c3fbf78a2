/* The commands, and what the command line gives them. */
#ifndef FP4_RUNNER_COMMANDS_COMMAND_H
#define FP4_RUNNER_COMMANDS_COMMAND_H

#include "runner/job/job.h"
#include "runner/report/view.h"
#include "runner/say.h"

typedef struct {
    fp4_texts operands;
    const char *activations;
    fp4_job_request job; /* its path is the first operand */
    const char *backend, *kernel, *tuning, *seed;
    const char *device_memory, *hang_timeout;
    const char *tolerance, *time_tolerance; /* for `compare` */
    bool fresh, verify, allow_shared_gpu, json, status, help;
    fp4_selection selection; /* for `report`, whose layer patterns are in job.only */
    const char *html;
    bool csv;
    fp4_texts recipes; /* these three are for `export`, and for `check` with `for_export` */
    const char *min_sqnr;
    bool separate, for_export;
    const char *tokens, *context, *format, *spare, *launcher,
        *offload; /* Python reads these again */
    bool rank;
    fp4_texts words; /* all of them, from the command's name on */
    char *line;      /* the whole command line, quoted for a shell */
} fp4_command_line;

typedef struct {
    const char *name, *operands;
    int min_operands, max_operands;
    const char *flags; /* the names of the flags that it takes, separated by spaces */
    const char *summary;
    fp4_exit (*run)(const fp4_command_line *arguments);
} fp4_command;

fp4_exit fp4_command_run(const fp4_command_line *arguments);
fp4_exit fp4_command_init(const fp4_command_line *arguments);
fp4_exit fp4_command_check(const fp4_command_line *arguments);
fp4_exit fp4_command_tune(const fp4_command_line *arguments);
fp4_exit fp4_command_report(const fp4_command_line *arguments);
fp4_exit fp4_command_synth(const fp4_command_line *arguments);
fp4_exit fp4_command_devices(const fp4_command_line *arguments);
fp4_exit fp4_command_selftest(const fp4_command_line *arguments);
fp4_exit fp4_command_export(const fp4_command_line *arguments);
fp4_exit fp4_command_merge(const fp4_command_line *arguments);
fp4_exit fp4_command_compare(const fp4_command_line *arguments);

/* For `capture`, `evaluate` and `quantize`. It returns only if Python cannot be started. */
fp4_exit fp4_command_python(const fp4_command_line *arguments);

/* --- Parses a command's flags. One table in flags.c drives both the parser and --help. */

/* argv[0] is the command's name. The caller frees `arguments` whatever the status. */
fp4_status fp4_parse_command_line(const fp4_command *command, int argc, char **argv,
                                  fp4_command_line *arguments, fp4_error *err);

/* These parse the value of the flag `name`, and leave the default as it is if `text` is NULL. In a
 * size, K, M, G and T are powers of 1024. */
fp4_status fp4_flag_number(const char *name, const char *text, double *value, fp4_error *err);
fp4_status fp4_flag_size(const char *name, const char *text, double *bytes, fp4_error *err);

void fp4_command_line_free(fp4_command_line *arguments);

void fp4_print_command_help(const fp4_command *command);

#endif
