/* The result file's compound tables. One list of fields drives the HDF5 type, the reader and the
 * JSON, so a new field is a member here and a line in tables.c. Text always ends in a zero byte. */
#ifndef FP4_IO_RESULT_TABLES_H
#define FP4_IO_RESULT_TABLES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "quant/error.h"

#define FP4_FORMAT_VERSION 1

/* A root attribute with the checksum of the `accept` rules that gave the verdicts. Without rules
 * the attribute is absent, and the checksum is -1. */
#define FP4_RULES_ATTRIBUTE "accept_checksum"

#define FP4_PENDING "pending"
#define FP4_DONE "done"
#define FP4_FAILED "failed"
#define FP4_PASS "pass" /* a verdict, as FP4_PENDING may be too */

enum { FP4_MAX_ITEMS = 1000000, FP4_NAME_SIZE = 256, FP4_HASH_SIZE = 24 };

/* The error metrics of an item, or of one of its groups, against the unquantized layer. */
typedef struct {
    double sqnr_db, weight_sqnr_db, input_sqnr_db, middle_sqnr_db;
    double cosine, max_error;
    int64_t worst_token;
    double worst_token_sqnr_db;
    double weight_clipped, input_clipped, weight_flushed, input_flushed;
    int64_t flushed_blocks;
    int64_t channel;
    double channel_ratio;
    int64_t middle_channel;
    double middle_channel_ratio;
} fp4_metrics;

/* The result of one item. An absent value is NaN, or -1 for an integer. docs/result-file.md
 * explains each field. */
typedef struct {
    char layer[FP4_NAME_SIZE], recipe[FP4_NAME_SIZE], op[16];
    char requested_kernel[32], saved[24];
    int64_t replica, variant, groups, m, n, k;
    char error[512], failure[8], notes[1008];
    int64_t rank, attempts, pieces;
    char host[64], device[96], uuid[48], pci[24];
    char backend[8], kernel[32], tiling[48];
    char fingerprint[FP4_HASH_SIZE], checksum[FP4_HASH_SIZE], quantized_checksum[FP4_HASH_SIZE];
    char settings_checksum[FP4_HASH_SIZE];
    char input_checksum[FP4_HASH_SIZE], input_sample[FP4_HASH_SIZE];
    char weight_checksum[FP4_HASH_SIZE];
    int64_t read_bytes;
    double read_s, input_quantize_us, weight_quantize_us;
    double layer_us, layer_p5_us, layer_p95_us;
    int64_t launches;
    double gemm_us, gemm_p5_us, gemm_p95_us, input_and_gemm_us;
    char cache[8], baseline[32];
    double baseline_us, baseline_p5_us, baseline_p95_us, write_s;
    double tflops, gbps, peak_tflops, peak_gbps, roofline;
    double clock_mhz, power_w, temperature_c;
    char throttle[32];
    int64_t unequal_repeats, overflows;
    char weight_recipe[32], input_recipe[32];
    int64_t hadamard, shared_scale;
    double input_amax;
    int64_t tokens, empty_groups;
    fp4_metrics metrics;
    int64_t ranks, estimated, sent_bytes;
    char transport[16];
    double dispatch_us, combine_us, imbalance, tokens_per_s;
    /* These two follow all the results, so that a write that is cut short leaves the row
     * pending. */
    char row_checksum[FP4_HASH_SIZE], status[8];
    /* These are also updated on their own, without rewriting the row, so the checksum omits
     * them. */
    int64_t interruptions;
    char verdict_reason[128], verdict[8];
} fp4_result_row;

/* One sample of speed and sensors during a sustained run. */
typedef struct {
    double time_s, gemm_us, clock_mhz, power_w, temperature_c;
    char throttle[32];
} fp4_trace_row;

typedef struct {
    int64_t rank, threads, started_ns;
    char host[64], backend[8], device[96], uuid[48], pci[24];
    char driver[96], mpi[64], hdf5[16], fp4run[16];
} fp4_rank_row;

typedef struct {
    int64_t rows;
    fp4_metrics metrics;
} fp4_group_row;

enum { FP4_TIMED_STAGES = 11 };

/* One rank's share of a block whose experts are spread over ranks. */
typedef struct {
    int64_t rank, experts, tokens, rows, read_bytes, sent_bytes, received_bytes, launches;
    double layer_us, stage_us[FP4_TIMED_STAGES]; /* in the order of layers/stages.h */
} fp4_share_row;

/* One layer of the job under one recipe; see io/result/manifest.h. A hash is 0 if unknown. */
typedef struct {
    int64_t item; /* a hash of those two names */
    int64_t settings_checksum;
    int64_t version; /* a hash of its settings, and of the inodes, sizes and times of its files */
    int64_t fingerprint, input_sample; /* as a current row has them */
    int64_t requested;                 /* 0 if every run's --only has left it out */
    int64_t overridden;  /* 1 if the latest run had a --set, and an --only that left it out */
    int64_t row_version; /* the `version` for which its finished rows are known to hold */
    int64_t folder;      /* the inode of the result's folder, which shows a later move */
    int64_t time_ns;     /* when the run saw all this */
} fp4_manifest_entry;

typedef enum { FP4_FIELD_TEXT, FP4_FIELD_INTEGER, FP4_FIELD_REAL } fp4_field_kind;

typedef struct {
    const char *name;
    fp4_field_kind kind;
    size_t offset, size;
} fp4_field;

typedef struct {
    const fp4_field *fields;
    int count;
    size_t row_size;
} fp4_table;

extern const fp4_table fp4_results_table, fp4_ranks_table, fp4_groups_table, fp4_trace_table,
    fp4_manifest_table, fp4_shares_table;

/* Clears a row of any table: texts become empty, and numbers absent. */
void fp4_table_clear(const fp4_table *table, void *row);

/* Clears a result row, and makes it pending. */
void fp4_row_clear(fp4_result_row *row);

/* Makes a row pending, and keeps only the fields that identify its item. */
void fp4_row_make_pending(fp4_result_row *row);

/* Makes the row's verdict pending or, if there are no rules to judge it by, empty. */
void fp4_row_reopen_verdict(fp4_result_row *row, bool has_rules);

bool fp4_row_is(const fp4_result_row *row, const char *status);

/* Whether the row has a verdict other than "pass" or "pending". */
bool fp4_row_is_rejected(const fp4_result_row *row);

/* Compares rows by layer, recipe, requested kernel and replica, as strcmp() does. */
int fp4_row_order(const fp4_result_row *a, const fp4_result_row *b);

/* Of the rows for one layer and recipe, which differ in kernel or replica, only the first has saved
 * tensors and a table of groups. */
static inline bool fp4_row_is_first(const fp4_result_row *row)
{
    return row->variant <= 0;
}

/* The HDF5 group that holds a row's timing samples and its trace. The caller frees the path. */
char *fp4_timings_path(const char *layer, const char *recipe, int64_t variant);

/* Makes a row done or, if `status` is a failure, failed with the error's text. FP4_STOPPED leaves
 * it pending. */
void fp4_row_set_status(fp4_result_row *row, fp4_status status, const fp4_error *err);

/* Records the rank, host and device on which the item ran. */
void fp4_row_set_rank(fp4_result_row *row, const fp4_rank_row *rank);

/* The status that fp4_row_set_status() recorded in the row. */
fp4_status fp4_row_failure(const fp4_result_row *row);

/* Sets row_checksum, which covers all that comes before it. */
void fp4_row_set_checksum(fp4_result_row *row);

void fp4_hash_format(uint64_t hash, char text[FP4_HASH_SIZE]);
int64_t fp4_hash_parse(const char *text); /* 0 for an empty text */

/* Copies as much as fits, in whole UTF-8 characters, and zeroes the rest. */
void fp4_field_copy(char *field, size_t size, const char *text);
#define FP4_SET_TEXT(field, text) fp4_field_copy(field, sizeof(field), text)

#endif
