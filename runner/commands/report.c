#include "io/results.h"
#include "runner/commands/command.h"
#include "runner/report/rows.h"

fp4_exit fp4_command_report(const fp4_arguments *arguments)
{
    fp4_row *rows;
    int64_t count;
    fp4_error err;
    const fp4_status status = fp4_results_read(arguments->operands.items[0], &rows, &count, &err);
    if (status) return fp4_conclude(status, &err);
    (arguments->json ? fp4_print_json : fp4_print_table)(rows, count);
    const fp4_exit result = arguments->status ? fp4_rows_exit(rows, count) : FP4_EXIT_DONE;
    free(rows);
    return result;
}
