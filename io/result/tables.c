#include "io/result/tables.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "quant/alloc.h"

/* clang-format off */
#define FIELD(type, name, member)                                                                  \
    {#name,                                                                                        \
     _Generic(((type *)0)->member, char *: FP4_FIELD_TEXT, int64_t: FP4_FIELD_INTEGER,             \
              double: FP4_FIELD_REAL),                                                             \
     offsetof(type, member), sizeof(((type *)0)->member)}
#define ROW(name) FIELD(fp4_result_row, name, name)
#define RANK(name) FIELD(fp4_rank_row, name, name)
#define TRACE(name) FIELD(fp4_trace_row, name, name)
#define ENTRY(name) FIELD(fp4_manifest_entry, name, name)
#define SHARE(name) FIELD(fp4_share_row, name, name)
#define STAGE(name, index) FIELD(fp4_share_row, name, stage_us[index])
#define ROW_METRIC(name) FIELD(fp4_result_row, name, metrics.name)
#define GROUP_METRIC(name) FIELD(fp4_group_row, name, metrics.name)
#define METRICS(F)                                                                                 \
    F(sqnr_db), F(weight_sqnr_db), F(input_sqnr_db), F(middle_sqnr_db), F(cosine), F(max_error),   \
    F(worst_token), F(worst_token_sqnr_db), F(weight_clipped), F(input_clipped),                   \
    F(weight_flushed), F(input_flushed), F(flushed_blocks), F(channel), F(channel_ratio),          \
    F(middle_channel), F(middle_channel_ratio)

static const fp4_field result_fields[] = {
    ROW(layer), ROW(recipe), ROW(status), ROW(error), ROW(failure), ROW(notes),
    ROW(op), ROW(groups), ROW(m), ROW(n), ROW(k),
    ROW(rank), ROW(replica), ROW(attempts), ROW(backend), ROW(kernel), ROW(tiling),
    ROW(fingerprint), ROW(checksum), ROW(quantized_checksum), ROW(row_checksum),
    ROW(read_bytes), ROW(read_s), ROW(input_quantize_us), ROW(weight_quantize_us), ROW(write_s),
    ROW(gemm_us), ROW(gemm_p5_us), ROW(gemm_p95_us), ROW(input_and_gemm_us), ROW(cache),
    ROW(baseline), ROW(baseline_us), ROW(baseline_p5_us), ROW(baseline_p95_us),
    ROW(tflops), ROW(gbps), ROW(peak_tflops), ROW(peak_gbps), ROW(roofline),
    ROW(weight_recipe), ROW(input_recipe), ROW(hadamard), ROW(shared_scale), ROW(input_amax),
    ROW(overflows), ROW(tokens), ROW(empty_groups), METRICS(ROW_METRIC),
    ROW(requested_kernel), ROW(variant), ROW(saved), ROW(pieces), ROW(interruptions),
    ROW(host), ROW(device), ROW(uuid), ROW(pci),
    ROW(clock_mhz), ROW(power_w), ROW(temperature_c), ROW(throttle), ROW(unequal_repeats),
    ROW(verdict), ROW(verdict_reason),
    ROW(settings_checksum), ROW(input_checksum), ROW(input_sample), ROW(weight_checksum),
    ROW(layer_us), ROW(layer_p5_us), ROW(layer_p95_us), ROW(launches),
    ROW(ranks), ROW(estimated), ROW(transport), ROW(dispatch_us), ROW(combine_us), ROW(sent_bytes),
    ROW(imbalance), ROW(tokens_per_s),
};

static const fp4_field rank_fields[] = {
    RANK(rank), RANK(host), RANK(threads), RANK(backend), RANK(device), RANK(uuid), RANK(pci),
    RANK(driver), RANK(mpi), RANK(hdf5), RANK(fp4run), RANK(started_ns),
};

static const fp4_field group_fields[] = {FIELD(fp4_group_row, rows, rows), METRICS(GROUP_METRIC)};

static const fp4_field trace_fields[] = {
    TRACE(time_s), TRACE(gemm_us), TRACE(clock_mhz), TRACE(power_w), TRACE(temperature_c),
    TRACE(throttle),
};

static const fp4_field share_fields[] = {
    SHARE(rank), SHARE(experts), SHARE(tokens), SHARE(rows), SHARE(read_bytes), SHARE(sent_bytes),
    SHARE(received_bytes), SHARE(launches), SHARE(layer_us),
    STAGE(scan_us, 0), STAGE(input_max_us, 1), STAGE(quantize_us, 2), STAGE(pack_us, 3),
    STAGE(dispatch_us, 4), STAGE(unpack_us, 5), STAGE(experts_us, 6), STAGE(middle_max_us, 7),
    STAGE(down_us, 8), STAGE(combine_us, 9), STAGE(sum_us, 10),
};

static const fp4_field manifest_fields[] = {
    ENTRY(item), ENTRY(version), ENTRY(settings_checksum), ENTRY(fingerprint), ENTRY(input_sample),
    ENTRY(requested), ENTRY(overridden), ENTRY(row_version), ENTRY(folder), ENTRY(time_ns),
};
/* clang-format on */

const fp4_table fp4_results_table = {result_fields, FP4_COUNT(result_fields),
                                     sizeof(fp4_result_row)};
const fp4_table fp4_ranks_table = {rank_fields, FP4_COUNT(rank_fields), sizeof(fp4_rank_row)};
const fp4_table fp4_groups_table = {group_fields, FP4_COUNT(group_fields), sizeof(fp4_group_row)};
const fp4_table fp4_trace_table = {trace_fields, FP4_COUNT(trace_fields), sizeof(fp4_trace_row)};
const fp4_table fp4_shares_table = {share_fields, FP4_COUNT(share_fields), sizeof(fp4_share_row)};
const fp4_table fp4_manifest_table = {manifest_fields, FP4_COUNT(manifest_fields),
                                      sizeof(fp4_manifest_entry)};

void fp4_table_clear(const fp4_table *table, void *row)
{
    memset(row, 0, table->row_size);
    for (const fp4_field *field = table->fields; field < table->fields + table->count; field++) {
        void *value = (char *)row + field->offset;
        if (field->kind == FP4_FIELD_INTEGER) *(int64_t *)value = -1;
        if (field->kind == FP4_FIELD_REAL) *(double *)value = NAN;
    }
}

void fp4_row_clear(fp4_result_row *row)
{
    fp4_table_clear(&fp4_results_table, row);
    FP4_SET_TEXT(row->status, FP4_PENDING);
}

void fp4_row_make_pending(fp4_result_row *row)
{
    const fp4_result_row old = *row;
    fp4_row_clear(row);
    memcpy(row, &old, offsetof(fp4_result_row, error));
    FP4_SET_TEXT(row->fingerprint, old.fingerprint);
    FP4_SET_TEXT(row->settings_checksum, old.settings_checksum);
    row->interruptions = old.interruptions;
}

void fp4_row_reopen_verdict(fp4_result_row *row, bool has_rules)
{
    FP4_SET_TEXT(row->verdict, has_rules ? FP4_PENDING : "");
    memset(row->verdict_reason, 0, sizeof row->verdict_reason);
}

bool fp4_row_is(const fp4_result_row *row, const char *status)
{
    return strcmp(row->status, status) == 0;
}

bool fp4_row_is_rejected(const fp4_result_row *row)
{
    return row->verdict[0] && strcmp(row->verdict, FP4_PASS) && strcmp(row->verdict, FP4_PENDING);
}

int fp4_row_order(const fp4_result_row *a, const fp4_result_row *b)
{
    int order = strcmp(a->layer, b->layer);
    if (!order) order = strcmp(a->recipe, b->recipe);
    if (!order) order = strcmp(a->requested_kernel, b->requested_kernel);
    return order ? order : (a->replica > b->replica) - (a->replica < b->replica);
}

char *fp4_timings_path(const char *layer, const char *recipe, int64_t variant)
{
    return variant > 0 ? fp4_text("/timings/%s/%s/%" PRId64, layer, recipe, variant)
                       : fp4_text("/timings/%s/%s", layer, recipe);
}

static const char *const failures[] = {
    [FP4_OK] = "",           [FP4_ERR_INPUT] = "input",   [FP4_ERR_MEMORY] = "memory",
    [FP4_ERR_DISK] = "disk", [FP4_ERR_DEVICE] = "device",
};

/* A message that is too long loses its middle, since it ends with the cause and the fix. */
static void set_error(fp4_result_row *row, const char *text)
{
    enum { HEAD = sizeof row->error / 4, TAIL = sizeof row->error - HEAD - sizeof "..." };
    const size_t length = strlen(text);
    const bool fits = length < sizeof row->error;
    memset(row->error, 0, sizeof row->error);
    fp4_field_copy(row->error, fits ? sizeof row->error : HEAD, text);
    if (fits) return;
    const char *tail = text + length - TAIL;
    while ((*tail & 0xC0) == 0x80) tail++;
    const size_t used = strlen(row->error);
    snprintf(row->error + used, sizeof row->error - used, "...%s", tail);
}

void fp4_row_set_status(fp4_result_row *row, fp4_status status, const fp4_error *err)
{
    if (status == FP4_STOPPED) return;
    FP4_SET_TEXT(row->status, status ? FP4_FAILED : FP4_DONE);
    FP4_SET_TEXT(row->failure, failures[status]);
    set_error(row, status ? err->text : "");
}

void fp4_row_set_rank(fp4_result_row *row, const fp4_rank_row *rank)
{
    row->rank = rank->rank;
    FP4_SET_TEXT(row->backend, rank->backend);
    FP4_SET_TEXT(row->host, rank->host);
    FP4_SET_TEXT(row->device, rank->device);
    FP4_SET_TEXT(row->uuid, rank->uuid);
    FP4_SET_TEXT(row->pci, rank->pci);
}

fp4_status fp4_row_failure(const fp4_result_row *row)
{
    for (int i = 0; i < FP4_COUNT(failures); i++)
        if (strcmp(row->failure, failures[i]) == 0) return i;
    return FP4_ERR_INPUT;
}

void fp4_row_set_checksum(fp4_result_row *row)
{
    fp4_hash_format(XXH3_64bits(row, offsetof(fp4_result_row, row_checksum)), row->row_checksum);
}

void fp4_hash_format(uint64_t hash, char text[FP4_HASH_SIZE])
{
    snprintf(text, FP4_HASH_SIZE, "%016" PRIx64, hash);
}

int64_t fp4_hash_parse(const char *text)
{
    return (int64_t)strtoull(text, NULL, 16);
}

void fp4_field_copy(char *field, size_t size, const char *text)
{
    size_t length = strnlen(text, size - 1);
    while (length > 0 && (text[length] & 0xC0) == 0x80) length--;
    memset(mempcpy(field, text, length), 0, size - length);
}
