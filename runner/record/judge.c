#include "runner/record/judge.h"

#include "runner/report/report.h"

bool fp4_warn_of_versions(const fp4_results *results)
{
    const char *path = results->reader.path;
    fp4_tally tally = {0};
    bool stale = false;
    for (const fp4_result_row *row = results->rows; row < results->rows + results->count; row++)
        fp4_tally_add(&tally, fp4_row_standing(results, row), row);
    for (fp4_standing standing = FP4_CURRENT + 1; standing < FP4_STANDING_COUNT; standing++) {
        if (tally.counts[standing] == 0) continue;
        stale |= fp4_is_stale(standing);
        fp4_say("warning: %s mixes runs of different settings or inputs: it has %s; %s", path,
                fp4_tally_describe(&tally, standing).text,
                standing == FP4_UNNAMED ? "if that is unwanted, write a new result"
                                        : "running the whole job on it redoes what is stale");
    }
    return stale;
}

fp4_exit fp4_judge_result(const fp4_results *results)
{
    fp4_error err;
    const bool stale = fp4_warn_of_versions(results);
    const bool lacking =
        fp4_reader_attribute(&results->reader, "shard") < 0 && fp4_check_whole(results, &err);
    if (lacking) fp4_say("warning: %s", err.text);
    const fp4_exit status = fp4_exit_for_rows(results->rows, results->count);
    return (stale || lacking) && status != FP4_EXIT_FAULT ? FP4_EXIT_STOPPED : status;
}

void fp4_say_tally(const char *place, const char *doing, const fp4_tally *tally)
{
    for (fp4_standing standing = FP4_CURRENT + 1; standing < FP4_STANDING_COUNT; standing++)
        if (tally->counts[standing] > 0)
            fp4_say("%s: %s %s", place, doing, fp4_tally_describe(tally, standing).text);
}
