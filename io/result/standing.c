#include "io/result/standing.h"

#include <inttypes.h>
#include <stdlib.h>

#include "io/text.h"
#include "quant/alloc.h"

static const char *const reasons[FP4_STANDING_COUNT] = {
    [FP4_CURRENT] = "of the same settings and inputs",
    [FP4_OVERRIDDEN] = "of other settings than the latest run had with its --set",
    [FP4_UNNAMED] = "that the job of the latest run does not name",
    [FP4_UNCOMPARED] = "whose input files were copied or touched since, and agree in a sample",
    [FP4_OTHER_SETTINGS] = "whose settings have changed",
    [FP4_OTHER_INPUTS] = "whose inputs have changed",
    [FP4_OTHER_FINGERPRINT] = "whose settings or input files have changed",
};

fp4_standing fp4_standing_by(const fp4_manifest_entry *entry, const fp4_result_row *row)
{
    if (!entry) return FP4_UNNAMED;
    if (entry->row_version == entry->version) return FP4_CURRENT;
    if (!row->settings_checksum[0]) {
        if (fp4_hash_parse(row->fingerprint) != entry->fingerprint)
            return entry->overridden ? FP4_OVERRIDDEN : FP4_OTHER_FINGERPRINT;
        return entry->row_version ? FP4_OTHER_INPUTS : FP4_CURRENT;
    }
    if (fp4_hash_parse(row->settings_checksum) != entry->settings_checksum)
        return entry->overridden ? FP4_OVERRIDDEN : FP4_OTHER_SETTINGS;
    const bool alike =
        entry->input_sample && entry->input_sample == fp4_hash_parse(row->input_sample);
    return alike ? FP4_UNCOMPARED : FP4_OTHER_INPUTS;
}

fp4_standing fp4_row_standing(const fp4_results *results, const fp4_result_row *row)
{
    if (!results->manifest.entries || !fp4_row_is(row, FP4_DONE)) return FP4_CURRENT;
    return fp4_standing_by(fp4_manifest_entry_of(&results->manifest, row), row);
}

fp4_standing fp4_rows_differ(const fp4_result_row *a, const fp4_result_row *b)
{
    const bool both_know = a->settings_checksum[0] && b->settings_checksum[0];
    if (both_know && strcmp(a->settings_checksum, b->settings_checksum)) return FP4_OTHER_SETTINGS;
    if (a->input_checksum[0] && b->input_checksum[0])
        return strcmp(a->input_checksum, b->input_checksum) ? FP4_OTHER_INPUTS : FP4_CURRENT;
    if (strcmp(a->fingerprint, b->fingerprint) == 0) return FP4_CURRENT;
    return both_know ? FP4_OTHER_INPUTS : FP4_OTHER_FINGERPRINT;
}

void fp4_tally_add(fp4_tally *tally, fp4_standing standing, const fp4_result_row *row)
{
    if (tally->counts[standing]++ == 0) tally->examples[standing] = row;
}

fp4_error fp4_tally_describe(const fp4_tally *tally, fp4_standing standing)
{
    const int64_t count = tally->counts[standing];
    const fp4_result_row *row = tally->examples[standing];
    fp4_error words;
    fp4_error_set(&words, "%s, %s%s %s, %s", fp4_format_count(count, "finished item").text,
                  count > 1 ? "such as " : "", row->layer, row->recipe, reasons[standing]);
    return words;
}

int64_t fp4_shard_count(const fp4_results *results)
{
    const fp4_dataset_info merged = fp4_reader_find(&results->reader, "shards");
    const int64_t shards = merged.element == FP4_ELEMENT_BYTE
                               ? fp4_dims_count(&merged.dims)
                               : fp4_reader_attribute(&results->reader, "shards");
    return shards > 0 && shards <= FP4_MAX_ITEMS ? shards : 0;
}

void fp4_note_shards(const fp4_results *results, int64_t shards, bool *covered)
{
    if (shards == 0 || fp4_shard_count(results) != shards) return;
    const int64_t shard = fp4_reader_attribute(&results->reader, "shard");
    if (shard >= 0) covered[shard % shards] = true;
    uint8_t *merged = fp4_calloc(shards, 1);
    fp4_error err;
    if (shard < 0 && !fp4_reader_read(&results->reader, "shards", 0, shards, merged, &err))
        for (int64_t i = 0; i < shards; i++) covered[i] |= merged[i] != 0;
    free(merged);
}

/* Returns whether the file lacks any shards, and if so, which. */
static bool lacks_shards(const fp4_results *results, fp4_error *which)
{
    const int64_t shards = fp4_shard_count(results);
    bool *covered = fp4_calloc(shards, sizeof *covered);
    int64_t missing = 0, first = 0;
    fp4_note_shards(results, shards, covered);
    for (int64_t i = 0; i < shards; i++)
        if (!covered[i] && missing++ == 0) first = i;
    free(covered);
    fp4_error_set(which, "%s of %" PRId64 ", such as %" PRId64 "/%" PRId64,
                  fp4_format_count(missing, "shard").text, shards, first, shards);
    return missing > 0;
}

static int64_t count_missing_items(const fp4_results *results)
{
    const fp4_manifest *manifest = &results->manifest;
    bool *present = fp4_calloc(manifest->count, sizeof *present);
    int64_t missing = 0;
    for (int64_t i = 0; i < results->count; i++) {
        const fp4_manifest_entry *entry = fp4_manifest_entry_of(manifest, &results->rows[i]);
        if (entry) present[entry - manifest->entries] = true;
    }
    for (int64_t i = 0; i < manifest->count; i++)
        missing += manifest->entries[i].requested && !present[i];
    free(present);
    return missing;
}

fp4_status fp4_check_whole(const fp4_results *results, fp4_error *err)
{
    const int64_t missing = count_missing_items(results);
    if (results->manifest.entries && missing == 0) return FP4_OK;
    fp4_error shards;
    if (lacks_shards(results, &shards))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: it lacks %s; merge all shards, or run the job on it to do the rest",
                        results->reader.path, shards.text);
    if (missing == 0) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: it lacks %s of its job; run the job on it, or run every shard again and "
                    "merge them",
                    results->reader.path, fp4_format_count(missing, "item").text);
}

fp4_status fp4_check_usable(const fp4_results *results, const fp4_result_row *row, fp4_error *err)
{
    if (fp4_row_is(row, FP4_FAILED))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it failed (%s); mend that or drop the layer, and run the job again",
                        row->error);
    if (!fp4_row_is(row, FP4_DONE))
        return fp4_fail(err, FP4_ERR_INPUT, "it is pending; let the run finish, or run it again");
    const fp4_standing standing = fp4_row_standing(results, row);
    if (fp4_is_stale(standing))
        return fp4_fail(err, FP4_ERR_INPUT, "it is a stale item, %s; run the whole job again",
                        reasons[standing]);
    fp4_error damage;
    if (!fp4_verify_row(&results->reader, row, &(double){0}, &damage)) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "it is damaged (%s); `fp4run run --verify` redoes it",
                    damage.text);
}
