#include "io/dims.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

bool fp4_dims_fit(const fp4_dims *dims)
{
    int64_t room = FP4_MAX_ELEMENTS;
    for (int i = 0; i < dims->rank; i++) {
        if (dims->size[i] < 0 || dims->size[i] > room) return false;
        room /= fp4_max(dims->size[i], 1);
    }
    return true;
}

int64_t fp4_dims_count(const fp4_dims *dims)
{
    int64_t count = 1;
    for (int i = 0; i < dims->rank; i++) count *= dims->size[i];
    return count;
}

int64_t fp4_dims_columns(const fp4_dims *dims)
{
    return dims->size[dims->rank - 1];
}

int64_t fp4_dims_rows(const fp4_dims *dims)
{
    const fp4_dims leading = fp4_dims_with_columns(*dims, 1);
    return fp4_dims_count(&leading);
}

fp4_dims fp4_dims_with_columns(fp4_dims dims, int64_t columns)
{
    dims.size[dims.rank - 1] = columns;
    return dims;
}

fp4_dims fp4_dims_locate(const fp4_dims *dims, int64_t flat)
{
    fp4_dims index = {.rank = dims->rank};
    for (int i = dims->rank - 1; i >= 0; i--) {
        index.size[i] = flat % dims->size[i];
        flat /= dims->size[i];
    }
    return index;
}

static fp4_dims_text join(const fp4_dims *dims, const char *open, const char *between,
                          const char *close)
{
    fp4_dims_text out;
    size_t used = snprintf(out.text, sizeof out.text, "%s", open);
    for (int i = 0; i < dims->rank; i++)
        used += snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64, i ? between : "",
                         dims->size[i]);
    snprintf(out.text + used, sizeof out.text - used, "%s", close);
    return out;
}

fp4_dims_text fp4_dims_format(const fp4_dims *dims)
{
    return join(dims, "[", ", ", "]");
}

fp4_dims_text fp4_dims_spell(const fp4_dims *dims)
{
    return join(dims, "", "x", "");
}

bool fp4_dims_parse(const char *text, fp4_dims *dims)
{
    *dims = (fp4_dims){0};
    while (dims->rank < FP4_MAX_RANK && isdigit((unsigned char)*text)) {
        char *end;
        dims->size[dims->rank++] = strtoll(text, &end, 10);
        if (*end != 'x') return *end == 0 && fp4_dims_fit(dims);
        text = end + 1;
    }
    return false;
}
