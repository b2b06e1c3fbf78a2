#include "io/hdf5_dataset.h"

#include <strings.h>

#include "quant/alloc.h"

static fp4_status read_dims(hid_t space, fp4_dims *dims, fp4_error *err)
{
    hsize_t sizes[H5S_MAX_RANK];
    dims->rank = H5Sget_simple_extent_dims(space, sizes, NULL);
    if (dims->rank < 1 || dims->rank > FP4_MAX_RANK)
        return fp4_fail(err, FP4_ERR_INPUT, "it has %d dimensions; store it with 1 to %d",
                        dims->rank, FP4_MAX_RANK);
    for (int i = 0; i < dims->rank; i++) dims->size[i] = (int64_t)sizes[i];
    if (fp4_dims_fit(dims)) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "it has more than 2^44 elements; split it");
}

static fp4_status float_kind(hid_t type, fp4_stored *stored, fp4_error *err)
{
    static const struct {
        fp4_stored stored;
        size_t exponent, fraction;
    } kinds[] = {{FP4_STORED_BF16, 8, 7},
                 {FP4_STORED_FP16, 5, 10},
                 {FP4_STORED_FP32, 8, 23},
                 {FP4_STORED_FP64, 11, 52}};
    size_t sign_at = 0, exponent_at = 0, exponent = 0, fraction_at = 0, fraction = 0;
    H5Tget_fields(type, &sign_at, &exponent_at, &exponent, &fraction_at, &fraction);
    for (int i = 0; i < FP4_COUNT(kinds); i++) {
        if (exponent != kinds[i].exponent || fraction != kinds[i].fraction) continue;
        if (8 * H5Tget_size(type) != 1 + exponent + fraction || exponent_at != fraction) continue;
        if (H5Tget_ebias(type) != (1U << (exponent - 1)) - 1) continue;
        *stored = kinds[i].stored;
        return FP4_OK;
    }
    return fp4_fail(err, FP4_ERR_INPUT,
                    "its floats have %zu exponent and %zu fraction bits; store it as bf16, fp16, "
                    "fp32 or fp64",
                    exponent, fraction);
}

/* Two bytes of no stated meaning are bf16, unless a `dtype` attribute says otherwise. */
static fp4_status bits_kind(hid_t dataset, fp4_stored *stored, fp4_error *err)
{
    char text[64];
    *stored = FP4_STORED_BITS;
    if (!fp4_hdf5_read_text(dataset, "dtype", text, sizeof text)) return FP4_OK;
    const char *dot = strrchr(text, '.'), *name = dot ? dot + 1 : text; /* torch.bfloat16 */
    if (!strcasecmp(name, "bfloat16") || !strcasecmp(name, "bf16"))
        *stored = FP4_STORED_BF16;
    else if (!strcasecmp(name, "float16") || !strcasecmp(name, "fp16") || !strcasecmp(name, "half"))
        *stored = FP4_STORED_FP16;
    else
        return fp4_fail(err, FP4_ERR_INPUT,
                        "its dtype attribute is \"%s\"; set it to bfloat16 or float16", text);
    return FP4_OK;
}

static fp4_status read_kind(hid_t dataset, hid_t type, bool integers, fp4_stored *stored,
                            fp4_error *err)
{
    const H5T_class_t class = H5Tget_class(type);
    *stored = FP4_STORED_INTEGER;
    if (integers && class == H5T_INTEGER) return FP4_OK;
    if (integers)
        return fp4_fail(err, FP4_ERR_INPUT, "it does not hold integers; store it as int64");
    if (class == H5T_FLOAT) return float_kind(type, stored, err);
    if ((class == H5T_INTEGER || class == H5T_OPAQUE) && H5Tget_size(type) == 2)
        return bits_kind(dataset, stored, err);
    return fp4_fail(err, FP4_ERR_INPUT,
                    "it holds %zu-byte %s; store it as floats, or as bf16 bits in 2-byte integers",
                    H5Tget_size(type),
                    class == H5T_INTEGER ? "integers" : "values that are not numbers");
}

static bool is_whole(hid_t dataset, hid_t creation, const fp4_dims *dims)
{
    const H5D_layout_t layout = H5Pget_layout(creation);
    if (fp4_dims_count(dims) == 0 || layout == H5D_VIRTUAL) return true;
    if (layout != H5D_CHUNKED) return H5Dget_storage_size(dataset) > 0;
    hsize_t chunk[FP4_MAX_RANK], wanted = 1, stored = 0;
    H5Pget_chunk(creation, dims->rank, chunk);
    for (int i = 0; i < dims->rank; i++) wanted *= fp4_ceil_div(dims->size[i], (int64_t)chunk[i]);
    const hid_t space = H5Dget_space(dataset);
    H5Dget_num_chunks(dataset, space, &stored);
    fp4_hdf5_close(space);
    return stored >= wanted;
}

/* Otherwise a missing filter shows only in mid-run, and data that was never written reads as 0. */
static fp4_status check_storage(hid_t dataset, hid_t creation, const fp4_dims *dims, fp4_error *err)
{
    for (int i = 0; i < H5Pget_nfilters(creation); i++) {
        char name[64] = "";
        size_t values = 0;
        const H5Z_filter_t filter =
            H5Pget_filter2(creation, i, NULL, &values, NULL, sizeof name, name, NULL);
        if (H5Zfilter_avail(filter) <= 0)
            return fp4_fail(err, FP4_ERR_INPUT,
                            "it needs filter %d (%s), which this HDF5 lacks; store it with gzip or "
                            "uncompressed, or set HDF5_PLUGIN_PATH",
                            filter, name);
    }
    if (!is_whole(dataset, creation, dims))
        return fp4_fail(err, FP4_ERR_INPUT, "all or part of it was never written; write it again");
    return FP4_OK;
}

fp4_status fp4_dataset_examine(hid_t dataset, bool integers, fp4_tensor *tensor, fp4_error *err)
{
    const hid_t space = H5Dget_space(dataset), type = H5Dget_type(dataset);
    const hid_t creation = H5Dget_create_plist(dataset);
    fp4_status status = read_dims(space, &tensor->dims, err);
    if (!status) status = read_kind(dataset, type, integers, &tensor->stored, err);
    if (!status) status = check_storage(dataset, creation, &tensor->dims, err);
    tensor->swapped = H5Tget_order(type) == H5T_ORDER_BE;
    fp4_hdf5_close(creation);
    fp4_hdf5_close(type);
    fp4_hdf5_close(space);
    return status;
}
