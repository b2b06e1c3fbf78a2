#include "io/checkpoint/members.h"

#include "quant/alloc.h"

static const char ADVICE[] = "give each a layer of its own";

/* Whether the name has parentheses with 2 to FP4_MAX_MEMBERS choices in them. */
static bool is_joined(const char *name)
{
    const char *open = strchr(name, '('), *close = open ? strchr(open, ')') : NULL;
    int choices = 1;
    for (const char *at = open; close && at < close; at++) choices += *at == '|';
    return choices > 1 && choices <= FP4_MAX_MEMBERS;
}

static void add(const fp4_checkpoint *checkpoint, char *name, fp4_members *members)
{
    members->items[members->count++] =
        (fp4_member){{.name = name}, fp4_parts_find(checkpoint, name)};
}

void fp4_members_find(const fp4_checkpoint *checkpoint, const char *name, fp4_members *members)
{
    members->count = 0;
    add(checkpoint, fp4_text("%s", name), members);
    if (members->items->parts.values || !is_joined(name)) return;
    fp4_members_free(members);
    const char *open = strchr(name, '('), *close = strchr(open, ')');
    for (const char *at = open + 1; at <= close;) {
        const int length = (int)strcspn(at, "|)");
        add(checkpoint, fp4_text("%.*s%.*s%s", (int)(open - name), name, length, at, close + 1),
            members);
        at += length + 1;
    }
}

void fp4_members_free(fp4_members *members)
{
    while (members->count > 0) free(members->items[--members->count].tensor.name);
}

fp4_status fp4_members_examine(fp4_members *members, fp4_error *err)
{
    for (fp4_member *own = members->items; own < members->items + members->count; own++) {
        if (!fp4_parts_examine(&own->parts, &own->tensor, err)) continue;
        if (members->count > 1) fp4_error_prefix(err, "%s", own->tensor.name);
        return FP4_ERR_INPUT;
    }
    return FP4_OK;
}

/* Members that keep their 4-bit codes must have one format and one tensor scale. */
static fp4_status check_pair(const fp4_member *first, const fp4_member *other, fp4_error *err)
{
    const fp4_tensor *a = &first->tensor, *b = &other->tensor;
    if (a->dims.rank > 2 || b->dims.rank != a->dims.rank ||
        (a->dims.rank == 2 && a->dims.size[1] != b->dims.size[1]))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s is %s, and %s is %s; join vectors, or matrices of one K", a->name,
                        fp4_dims_format(&a->dims).text, b->name, fp4_dims_format(&b->dims).text);
    if (fp4_stored_size(a->stored) > 0 && fp4_stored_size(b->stored) > 0) return FP4_OK;
    if (a->stored != b->stored)
        return fp4_fail(err, FP4_ERR_INPUT, "%s is %s, but %s is %s; %s", a->name,
                        fp4_stored_name(a->stored), b->name, fp4_stored_name(b->stored), ADVICE);
    float scales[2];
    if (fp4_parts_read_tensor_scale(&first->parts, &scales[0], err) ||
        fp4_parts_read_tensor_scale(&other->parts, &scales[1], err))
        return FP4_ERR_INPUT;
    if (scales[0] == scales[1]) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "%s has the tensor scale %g, but %s has %g; %s", a->name,
                    scales[0], b->name, scales[1], ADVICE);
}

fp4_status fp4_members_join(const fp4_members *members, fp4_tensor *joined, fp4_error *err)
{
    const fp4_member *first = members->items;
    joined->dims = first->tensor.dims;
    joined->stored = first->tensor.stored;
    for (const fp4_member *own = first + 1; own < first + members->count; own++) {
        if (check_pair(first, own, err)) return FP4_ERR_INPUT;
        joined->dims.size[0] += own->tensor.dims.size[0];
        if (joined->stored == FP4_STORED_BF16) joined->stored = own->tensor.stored;
    }
    if (fp4_dims_fit(&joined->dims)) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "its members have more than 2^44 elements; %s", ADVICE);
}

fp4_status fp4_members_examine_companions(const fp4_members *members, fp4_input_scales *scales,
                                          fp4_error *err)
{
    const fp4_member *first = members->items;
    fp4_status status = fp4_examine_companions(&first->parts, &first->tensor, scales, err);
    for (const fp4_member *own = first + 1; !status && own < first + members->count; own++) {
        fp4_input_scales other = {0};
        status = fp4_examine_companions(&own->parts, &own->tensor, &other, err);
        scales->amax = fmaxf(scales->amax, other.amax);
        if (!status && !fp4_same_factors(scales->column_factors, other.column_factors,
                                         fp4_dims_columns(&own->tensor.dims)))
            status = fp4_fail(err, FP4_ERR_INPUT, "%s and %s differ in their pre_quant_scale; %s",
                              first->tensor.name, own->tensor.name, ADVICE);
        free(other.column_factors);
    }
    return status;
}
