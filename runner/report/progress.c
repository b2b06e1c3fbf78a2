#include "runner/report/progress.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runner/say.h"

enum { BAR_WIDTH = 24, MAX_ITEMS_TO_LIST = 100 };

static const double BAR_SECONDS = 0.1, LOG_SECONDS = 5;

fp4_progress fp4_progress_start(int64_t total)
{
    const char *terminal = getenv("TERM");
    const bool dumb = terminal && strcmp(terminal, "dumb") == 0;
    return (fp4_progress){
        .total = total, .start = fp4_now(), .on_terminal = isatty(STDERR_FILENO) && !dumb};
}

static fp4_short_text time_left(const fp4_progress *progress)
{
    fp4_short_text words = {""};
    const double elapsed = fp4_now() - progress->start;
    if (progress->finished == 0 || progress->finished == progress->total || elapsed < 2)
        return words;
    const int left = (int)(elapsed * (double)(progress->total - progress->finished) /
                           (double)progress->finished);
    snprintf(words.text, sizeof words.text, ", about %d:%02d left", left / 60, left % 60);
    return words;
}

static void clear_bar(const fp4_progress *progress)
{
    if (progress->on_terminal) fputs("\r\033[K", stderr);
}

void fp4_progress_tick(fp4_progress *progress)
{
    if (!progress->on_terminal || fp4_now() - progress->last_shown < BAR_SECONDS) return;
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, '#', BAR_WIDTH * progress->finished / progress->total);
    progress->last_shown = fp4_now();
    fprintf(stderr, "\r[%-*s] %" PRId64 "/%" PRId64 " items, %.0f s%s\033[K", BAR_WIDTH, bar,
            progress->finished, progress->total, progress->last_shown - progress->start,
            time_left(progress).text);
}

static bool is_worth_a_line(const fp4_progress *progress)
{
    return progress->total <= MAX_ITEMS_TO_LIST || progress->finished == progress->total ||
           fp4_now() - progress->last_shown >= LOG_SECONDS;
}

void fp4_progress_add(fp4_progress *progress, const fp4_result_row *row)
{
    const bool failed = fp4_row_is(row, FP4_FAILED);
    progress->finished++;
    if (failed || row->overflows > 0) clear_bar(progress);
    if (failed || (!progress->on_terminal && is_worth_a_line(progress))) {
        fp4_say("[%" PRId64 "/%" PRId64 "] %s %s %s on rank %" PRId64 "%s%s", progress->finished,
                progress->total, row->layer, row->recipe, row->status, row->rank,
                failed ? ": " : time_left(progress).text, row->error);
        progress->last_shown = fp4_now();
    }
    if (row->overflows > 0)
        fp4_say(
            "warning: %s %s: %s overflowed; scale the input down or, from fp16, change output_type",
            row->layer, row->recipe, fp4_format_count(row->overflows, "output").text);
}

void fp4_progress_end(const fp4_progress *progress)
{
    clear_bar(progress);
}
