/* Where tensors come from. Every kind of source gives bf16, whatever it stores. */
#ifndef FP4_IO_SOURCE_H
#define FP4_IO_SOURCE_H

#include "io/dims.h"
#include "quant/error.h"

typedef struct fp4_source fp4_source;

typedef enum {
    FP4_STORED_BF16,
    FP4_STORED_BITS, /* two bytes of no stated type, which are taken for bf16 */
    FP4_STORED_FP16,
    FP4_STORED_FP32,
    FP4_STORED_FP64,
    FP4_STORED_FP8,   /* E4M3, with scales that read() applies */
    FP4_STORED_NVFP4, /* already quantized; its shape is that of its values */
    FP4_STORED_MXFP4,
    FP4_STORED_INTEGER, /* only where the caller asked for integers */
} fp4_stored;

typedef struct fp4_tensor {
    fp4_source *source;
    char *name;
    fp4_dims dims;
    fp4_stored stored;
    bool swapped; /* stored in the other byte order than the host's */
    /* Unless 0, an fp32 or fp64 fill value that marks missing data, and reads as NaN. */
    double missing;
    /* Any number of threads may read it; if false, one thread at a time for the source. */
    bool concurrent;
    int64_t offset;                    /* in the file, if it is concurrent */
    uint64_t key;                      /* seeds random data, or the hash; the caller sets it */
    uint64_t file_bytes, file_time_ns; /* summed, if its data is in several files */
    int64_t first_file, end_file;      /* in its source's `files`; see io/input_files.h */
    const float *column_factors;    /* by which read() multiplies the columns; the caller sets it */
    const struct fp4_tensor *whole; /* of which it is a slice (io/slice.h), or NULL */
    int64_t start;                  /* its first element there */
    bool hashed_by_rows; /* so that the checksum is the same however the rows are dealt out */
} fp4_tensor;

/* What a checkpoint stores beside a weight about the input that the weight is multiplied with. */
typedef struct {
    float amax;            /* the static maximum under which a server quantizes it; 0 if none */
    float *column_factors; /* AWQ's pre_quant_scale, one for each of the K columns; or NULL */
} fp4_input_scales;

enum { FP4_ALL_MATRICES = -1 };

/* The interface of a tensor source. Each kind of source has this as its first member. */
struct fp4_source {
    const char *path; /* for messages */
    bool is_made_up;  /* its values are in no file */
    struct fp4_input_file *files;
    int64_t file_count;
    /* Fills in the rest of a tensor whose `source` and `name` are set. */
    fp4_status (*describe)(fp4_tensor *tensor, bool integers, fp4_error *err);
    /* Reads `count` elements in row-major order, starting at `first`, and rounds them to bf16. */
    fp4_status (*read)(const fp4_tensor *tensor, int64_t first, int64_t count, fp4_bf16 *out,
                       fp4_error *err);
    /* The next three are for one thread. This one rounds only fp64 values. */
    fp4_status (*read_fp32)(const fp4_tensor *tensor, float *out, fp4_error *err);
    /* Reads a quantized tensor's stored codes and scales, in the row layout of quant/reference.h,
     * and the factor: of one [N, K] matrix, or of FP4_ALL_MATRICES. By contrast, read() decodes
     * such a tensor to bf16. */
    fp4_status (*read_quantized)(const fp4_tensor *tensor, int64_t matrix, uint8_t *codes,
                                 uint8_t *scales, float *tensor_scales, fp4_error *err);
    fp4_status (*read_integers)(const fp4_tensor *tensor, int64_t *out, fp4_error *err);
    /* See fp4_examine_weight(). NULL in a source that stores nothing beside its weights. */
    fp4_status (*examine_weight)(const fp4_tensor *weight, fp4_input_scales *scales,
                                 fp4_error *err);
    void (*close)(fp4_source *source);
};

/* Opens an HDF5 file, a safetensors file or a checkpoint folder, whichever `path` holds. On FP4_OK
 * the caller closes *source, after its last use of the source's tensors. */
fp4_status fp4_source_open(const char *path, fp4_source **source, fp4_error *err);

/* As fp4_source_open(), for HDF5 only. */
fp4_status fp4_hdf5_source(const char *path, fp4_source **source, fp4_error *err);

/* A tensor's name is its shape: "8x4096" is N(0,1) data, and "tokens/8x4096" has heavy tails. It
 * needs no closing. */
fp4_source *fp4_random_source(void);

/* Looks up a tensor of floats, or of integers, without reading its data. The caller frees
 * tensor->name whatever the status. */
fp4_status fp4_tensor_find(fp4_source *source, const char *name, bool integers, fp4_tensor *tensor,
                           fp4_error *err);

/* The last step of every source's read(). Products are rounded to bf16, as in a server. */
void fp4_apply_column_factors(const fp4_tensor *tensor, int64_t first, int64_t count,
                              fp4_bf16 *values);

/* Looks at all that stands beside a tensor that is used as a weight. It reads the input's scales,
 * and refuses by name anything else that may change the weight's meaning. The caller frees
 * scales->column_factors whatever the status. */
fp4_status fp4_examine_weight(const fp4_tensor *weight, fp4_input_scales *scales, fp4_error *err);

/* Whether two weights of `k` columns want the same factors on their input, or both none. */
bool fp4_same_factors(const float *a, const float *b, int64_t k);

int fp4_stored_size(fp4_stored stored); /* in bytes; 0 for a 4-bit type */
const char *fp4_stored_name(fp4_stored stored);

/* Rounds to nearest even, without the double rounding that a detour through fp32 would cause. */
fp4_bf16 fp4_double_to_bf16(double x);

/* Rounds stored floats to bf16. `raw` is overwritten, and for 2-byte types it may be `out`. */
void fp4_stored_to_bf16(const fp4_tensor *tensor, void *raw, int64_t count, fp4_bf16 *out);

/* Converts stored floats to fp32. `raw` is overwritten, and must not be `out`. */
void fp4_stored_to_fp32(const fp4_tensor *tensor, void *raw, int64_t count, float *out);

#endif
