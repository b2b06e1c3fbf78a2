/* The CPU's packing and unpacking of tokens for other ranks. */
#include "kernels/cpu/cpu.h"

void fp4_cpu_address(fp4_queue *queue, const fp4_sender *sender)
{
    queue->launches++;
    for (int64_t slot = 0; slot < sender->experts.rows.count; slot++)
        fp4_address_slot(sender, slot);
}

static void pack_part(const fp4_record_part *part, bool is_fp8, int64_t token, uint8_t *record)
{
    if (part->bytes == 0) return;
    const uint8_t *row = part->rows + token * part->stride;
    if (!is_fp8) memcpy(record + part->at, row, part->bytes);
    for (int64_t i = 0; is_fp8 && i < part->bytes; i++)
        record[part->at + i] = (uint8_t)fp4_narrow_fp8(((const fp4_bf16 *)row)[i]);
}

void fp4_cpu_pack_records(fp4_queue *queue, const fp4_records *records, const fp4_sender *sender)
{
    queue->launches++;
    for (int rank = 0; rank < sender->ranks.group_count; rank++)
        if (fp4_overflows(sender, rank)) fp4_cpu_raise(sender->ranks.flags, FP4_FLAG_BAD_ROUTING);
#pragma omp parallel for num_threads(fp4_cpu_threads(queue, records->count * records->size))
    for (int64_t record = 0; record < records->count; record++) {
        const fp4_record_origin from = fp4_origin_of(sender, record);
        uint8_t *to = memset(records->data + record * records->size, 0, records->size);
        for (int i = 0; i < records->top_k; i++) fp4_pack_slot(records, sender, record, from, i);
        if (from.token < 0) continue;
        pack_part(&records->values, records->is_fp8, from.token, to);
        pack_part(&records->scales, false, from.token, to);
    }
}

static void unpack_part(const fp4_record_part *part, bool is_fp8, int64_t token,
                        const uint8_t *record)
{
    if (part->bytes == 0) return;
    uint8_t *row = part->rows + token * part->stride;
    if (!is_fp8) memcpy(row, record + part->at, part->bytes);
    for (int64_t i = 0; is_fp8 && i < part->bytes; i++)
        ((fp4_bf16 *)row)[i] = (fp4_bf16)fp4_widen_fp8(record[part->at + i]);
}

void fp4_cpu_unpack_records(fp4_queue *queue, const fp4_records *records, int32_t *ids,
                            float *weights)
{
    queue->launches++;
#pragma omp parallel for num_threads(fp4_cpu_threads(queue, records->count * records->size))
    for (int64_t record = 0; record < records->count; record++) {
        const uint8_t *from = records->data + record * records->size;
        for (int i = 0; i < records->top_k; i++) fp4_unpack_slot(records, ids, weights, record, i);
        unpack_part(&records->values, records->is_fp8, record, from);
        unpack_part(&records->scales, false, record, from);
    }
}
