#include "io/hdf5/input.h"

#include "quant/alloc.h"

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
        if (sign_at != exponent + fraction || H5Tget_order(type) == H5T_ORDER_VAX) continue;
        const size_t bias = H5Tget_ebias(type), usual = (1U << (exponent - 1)) - 1;
        *stored = kinds[i].stored;
        if (bias == usual) return FP4_OK;
        return fp4_fail(err, FP4_ERR_INPUT,
                        "its floats have %s's fields, but the exponent bias %zu; set that to %zu",
                        fp4_stored_name(*stored), bias, usual);
    }
    return fp4_fail(err, FP4_ERR_INPUT,
                    "its floats have %zu exponent and %zu fraction bits; store it as bf16, fp16, "
                    "fp32 or fp64",
                    exponent, fraction);
}

/* Recognizes a 16-bit float type in names such as torch.bfloat16, <dtype: 'float16'> and
 * NUMPY:<f2. */
static fp4_stored kind_named(const char *text)
{
    static const struct {
        const char *name;
        fp4_stored stored;
    } names[] = {{"bfloat16", FP4_STORED_BF16}, {"bf16", FP4_STORED_BF16},
                 {"float16", FP4_STORED_FP16},  {"fp16", FP4_STORED_FP16},
                 {"f16", FP4_STORED_FP16},      {"half", FP4_STORED_FP16},
                 {"<f2", FP4_STORED_FP16},      {">f2", FP4_STORED_FP16}};
    for (int i = 0; i < FP4_COUNT(names); i++)
        if (strcasestr(text, names[i].name)) return names[i].stored;
    return FP4_STORED_BITS;
}

static void read_tag(hid_t type, fp4_tensor *tensor)
{
    char *tag = H5Tget_tag(type);
    if (!tag) return;
    tensor->stored = kind_named(tag);
    tensor->swapped = strncmp(tag, "NUMPY:>", strlen("NUMPY:>")) == 0;
    H5free_memory(tag);
}

static fp4_status bits_kind(hid_t dataset, hid_t type, fp4_tensor *tensor, fp4_error *err)
{
    char text[64];
    tensor->stored = FP4_STORED_BITS;
    if (H5Tget_class(type) == H5T_OPAQUE)
        read_tag(type, tensor);
    else if (H5Tget_precision(type) != 16)
        return fp4_fail(err, FP4_ERR_INPUT, "its integers have %zu bits; store all 16, or floats",
                        H5Tget_precision(type));
    if (fp4_hdf5_read_text(dataset, "MATLAB_class", text, sizeof text) && !strcmp(text, "char"))
        return fp4_fail(err, FP4_ERR_INPUT, "it is MATLAB text; name a numeric array");
    if (!fp4_hdf5_read_text(dataset, "dtype", text, sizeof text)) return FP4_OK;
    tensor->stored = kind_named(text);
    if (tensor->stored != FP4_STORED_BITS) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "its dtype attribute is \"%s\"; set it to bfloat16 or float16", text);
}

static const char *class_name(H5T_class_t class)
{
    switch (class) {
    case H5T_INTEGER: return "integers";
    case H5T_FLOAT: return "floats";
    case H5T_STRING: return "strings";
    case H5T_OPAQUE: return "opaque values";
    case H5T_COMPOUND: return "records or complex numbers";
    case H5T_ENUM: return "booleans or enumerations";
    case H5T_ARRAY:
    case H5T_VLEN: return "arrays as elements";
    default: return "values that are not real numbers";
    }
}

/* Refuses netCDF's packed data, whose true values are the stored ones times scale_factor plus
 * add_offset. */
static fp4_status check_unpacked(hid_t dataset, fp4_error *err)
{
    double factor = 1, offset = 0;
    fp4_hdf5_read_number(dataset, "scale_factor", &factor);
    fp4_hdf5_read_number(dataset, "add_offset", &offset);
    if (factor == 1 && offset == 0) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "it is packed, with scale_factor %g and add_offset %g; store the unpacked "
                    "values as floats",
                    factor, offset);
}

/* The value that marks unwritten elements, or 0 if there is none. netCDF uses _FillValue, or else a
 * default of its own. */
static double missing_value(hid_t dataset)
{
    static const double NETCDF_FILL = 0x1.ep122;
    double fill = 0;
    if (fp4_hdf5_read_number(dataset, "_FillValue", &fill)) return fill;
    const hid_t creation = H5Dget_create_plist(dataset);
    H5Pget_fill_value(creation, H5T_NATIVE_DOUBLE, &fill);
    fp4_hdf5_close(creation);
    return fill == NETCDF_FILL ? fill : 0;
}

static fp4_status read_kind(hid_t dataset, hid_t type, bool integers, fp4_tensor *tensor,
                            fp4_error *err)
{
    const H5T_class_t class = H5Tget_class(type);
    const bool bits = class == H5T_INTEGER || class == H5T_OPAQUE || class == H5T_BITFIELD;
    tensor->stored = FP4_STORED_INTEGER;
    tensor->swapped = H5Tget_order(type) == H5T_ORDER_BE;
    if (integers && class == H5T_INTEGER) return FP4_OK;
    if (integers)
        return fp4_fail(err, FP4_ERR_INPUT, "it does not hold integers, but %s; store it as int64",
                        class_name(class));
    if (class == H5T_FLOAT) return float_kind(type, &tensor->stored, err);
    if (bits && H5Tget_size(type) == 2) return bits_kind(dataset, type, tensor, err);
    return fp4_fail(err, FP4_ERR_INPUT,
                    "it holds %zu-byte %s; store it as floats, or as bf16 bits in 2-byte integers",
                    H5Tget_size(type), class_name(class));
}

fp4_status fp4_input_read_type(hid_t dataset, bool integers, fp4_tensor *tensor, fp4_error *err)
{
    const hid_t type = H5Dget_type(dataset);
    const fp4_status status = read_kind(dataset, type, integers, tensor, err);
    fp4_hdf5_close(type);
    if (tensor->stored == FP4_STORED_FP32 || tensor->stored == FP4_STORED_FP64)
        tensor->missing = missing_value(dataset);
    return status ? status : check_unpacked(dataset, err);
}
