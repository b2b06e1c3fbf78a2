/* Tokens on their way to the ranks of their experts. Each travels as a record, once for each such
 * rank: its quantized values, their block scales, and a tail. The rules are written once here, for
 * C, CUDA and HIP. Pointers are to device memory. */
#ifndef FP4_KERNELS_RECORDS_H
#define FP4_KERNELS_RECORDS_H

#include "kernels/routing.h"

/* A GPU writes memory in sectors of this size, and parts of them more slowly. */
enum { FP4_RECORD_ALIGNMENT = 32 };

/* What a record has of one of its token's slots. A tail is the token's largest magnitude, in the
 * first four bytes, and then one of these for each slot. */
typedef struct {
    int32_t expert; /* among those of the record's rank; -1 if it is none of them */
    float weight;
} fp4_sent_slot;

/* A row of a matrix, and its place in a record. */
typedef struct {
    uint8_t *rows;
    int64_t stride, bytes, at;
} fp4_record_part;

/* Records, and the matrix of tokens that they are packed from or unpacked into. */
typedef struct {
    uint8_t *data;
    int64_t count, size, tail_at;
    int top_k;
    fp4_record_part values, scales;
    bool is_fp8;        /* a value is a byte in the record, and bf16 in the matrix */
    fp4_bf16 *row_amax; /* NULL if the tokens are plain bf16 */
} fp4_records;

typedef struct {
    int32_t rank, index;
} fp4_expert_place;

/* A rank's own tokens, and where they go. Each rank has a stretch of the records. */
typedef struct {
    fp4_router experts; /* has the ids, the number of experts and of slots, and the flags */
    const void *weights;
    fp4_type weight_type;
    const fp4_expert_place *places; /* [experts] */
    const int32_t *first_records;   /* [ranks + 1] */

    int32_t *slot_ranks;   /* -1 where an earlier slot of the token has the same rank */
    fp4_router ranks;      /* sorts those */
    int32_t *slot_records; /* the record that a slot has caused, or -1 */
} fp4_sender;

FP4_HOST_DEVICE int32_t fp4_rank_of_slot(const fp4_sender *sender, int64_t slot)
{
    const int64_t id = fp4_expert_id(&sender->experts, slot);
    if (fp4_is_expert(&sender->experts, id)) return sender->places[id].rank;
    return id == -1 ? -1 : -2; /* which the router then flags */
}

FP4_HOST_DEVICE void fp4_address_slot(const fp4_sender *sender, int64_t slot)
{
    int32_t rank = fp4_rank_of_slot(sender, slot);
    for (int64_t earlier = slot - slot % sender->ranks.rows.top_k; earlier < slot; earlier++)
        if (rank >= 0 && fp4_rank_of_slot(sender, earlier) == rank) rank = -1;
    sender->slot_ranks[slot] = rank;
    sender->slot_records[slot] = -1;
}

/* Whether more tokens want to go to a rank than its stretch has room for. */
FP4_HOST_DEVICE bool fp4_overflows(const fp4_sender *sender, int rank)
{
    const int32_t *offsets = sender->ranks.rows.offsets, *first = sender->first_records;
    return offsets[rank + 1] - offsets[rank] > first[rank + 1] - first[rank];
}

/* The token is -1 for a record that only fills its stretch up. */
typedef struct {
    int32_t token, rank;
} fp4_record_origin;

FP4_HOST_DEVICE fp4_record_origin fp4_origin_of(const fp4_sender *sender, int64_t record)
{
    int rank = 0;
    for (int end = sender->ranks.group_count; end - rank > 1;) {
        const int middle = (rank + end) / 2;
        if (sender->first_records[middle] <= record)
            rank = middle;
        else
            end = middle;
    }
    const fp4_row_map *rows = &sender->ranks.rows;
    const int64_t row = rows->offsets[rank] + record - sender->first_records[rank];
    const fp4_record_origin origin = {row < rows->offsets[rank + 1] ? rows->row_tokens[row] : -1,
                                      rank};
    return origin;
}

/* The other way round: the record that a slot causes, or -1. */
FP4_HOST_DEVICE int32_t fp4_record_of(const fp4_sender *sender, int64_t slot)
{
    const int32_t rank = sender->slot_ranks[slot], row = sender->ranks.rows.slot_rows[slot];
    if (row < 0) return -1;
    const int32_t record = sender->first_records[rank] + row - sender->ranks.rows.offsets[rank];
    return record < sender->first_records[rank + 1] ? record : -1;
}

FP4_HOST_DEVICE uint32_t *fp4_tail_of(const fp4_records *records, int64_t record)
{
    return (uint32_t *)(records->data + record * records->size + records->tail_at);
}

/* Writes slot `i` of a record's tail, and with the first slot the maximum. */
FP4_HOST_DEVICE void fp4_pack_slot(const fp4_records *records, const fp4_sender *sender,
                                   int64_t record, fp4_record_origin from, int i)
{
    uint32_t *tail = fp4_tail_of(records, record);
    const int64_t slot = (int64_t)from.token * records->top_k + i;
    fp4_sent_slot sent = {-1, 0};
    if (from.token >= 0 && fp4_rank_of_slot(sender, slot) == from.rank) {
        sent.expert = sender->places[fp4_expert_id(&sender->experts, slot)].index;
        sent.weight = sender->weights ? fp4_load(sender->weights, slot, sender->weight_type) : 1;
        if (sender->slot_ranks[slot] >= 0) sender->slot_records[slot] = (int32_t)record;
    }
    ((fp4_sent_slot *)(tail + 1))[i] = sent;
    if (i == 0) *tail = from.token >= 0 && records->row_amax ? records->row_amax[from.token] : 0;
}

FP4_HOST_DEVICE void fp4_unpack_slot(const fp4_records *records, int32_t *ids, float *weights,
                                     int64_t record, int i)
{
    const uint32_t *tail = fp4_tail_of(records, record);
    const fp4_sent_slot sent = ((const fp4_sent_slot *)(tail + 1))[i];
    ids[record * records->top_k + i] = sent.expert;
    weights[record * records->top_k + i] = sent.weight;
    if (i == 0 && records->row_amax) records->row_amax[record] = (fp4_bf16)*tail;
}

/* For bf16 that is an E4M3 value. Times 2^-120, its exponent and mantissa are E4M3's bits. */
FP4_HOST_DEVICE uint32_t fp4_narrow_fp8(uint32_t bf16)
{
    return (bf16 >> 8 & 0x80) | (fp4_bits(fp4_float(bf16 << 16) * 0x1p-120f) >> 20 & 0x7F);
}

FP4_HOST_DEVICE uint32_t fp4_widen_fp8(uint32_t byte)
{
    return fp4_bits(fp4_float((byte & 0x80) << 24 | (byte & 0x7F) << 20) * 0x1p120f) >> 16;
}

#endif
