/* A command's flags: one table drives the parser and --help. */
#ifndef FP4_RUNNER_COMMANDS_FLAGS_H
#define FP4_RUNNER_COMMANDS_FLAGS_H

#include "runner/commands/command.h"

/* argv[0] is the command's name. Free the arguments either way. */
fp4_status fp4_parse_arguments(const fp4_command *command, int argc, char **argv,
                               fp4_arguments *arguments, fp4_error *err);

/* These leave the value as it is if `text` is NULL. K, M, G and T are powers of 1024. */
fp4_status fp4_flag_number(const char *name, const char *text, double *value, fp4_error *err);
fp4_status fp4_flag_size(const char *name, const char *text, double *bytes, fp4_error *err);

void fp4_arguments_free(fp4_arguments *arguments);

void fp4_print_command_help(const fp4_command *command);

#endif
