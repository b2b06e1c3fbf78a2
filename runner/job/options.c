#include "runner/job/options.h"

#include "kernels/problem.h"

#define AT(member) offsetof(fp4_settings, member)
#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})

enum { IN_BOTH = FP4_IN_JOB | FP4_IN_LAYER, MAX_REPEATS = 1000000 };

const char *const fp4_op_names[] = {"gemm", "grouped_gemm", "dual_gemm", "mlp", NULL};
const char *const fp4_cache_names[] = {"cold", "warm", NULL};

const fp4_option fp4_options[] = {
    {"output", FP4_IN_JOB, FP4_OPTION_TEXT, AT(output),
     .help = "The result file. `-o` overrides it."},
    {"inputs", FP4_IN_JOB, FP4_OPTION_STRUCTURE,
     .help =
         "HDF5 or safetensors files, or checkpoint folders, by alias: `{ w = \"weights.h5\"; }`."},
    {"layers", FP4_IN_JOB, FP4_OPTION_STRUCTURE, .required = true,
     .help = "A list of layers: `( { ... }, { ... } )`."},
    {"seed", FP4_IN_JOB, FP4_OPTION_INTEGER, AT(seed), .initial = "0", .min = INT64_MIN,
     .max = INT64_MAX, .help = "For `random` tensors and drawn rows."},
    {"distribute", FP4_IN_JOB, FP4_OPTION_CHOICE, AT(distribute), .initial = "\"share\"",
     CHOICES("share", "replicate", "experts"),
     .help = "Whether a layer runs on one rank, on all at once with a row for each, or "
             "[across all](experts.md)."},
    {"accept", FP4_IN_JOB, FP4_OPTION_ACCEPT,
     .help = "A group of the rules below, which give each row a [verdict](acceptance.md)."},

    {"recipes", IN_BOTH, FP4_OPTION_RECIPES, .initial = "[\"nvfp4\"]",
     .help = "Names of [recipes](recipes.md), or groups of the settings below."},
    {"shared_scale", IN_BOTH, FP4_OPTION_BOOL, AT(shared_scale), .initial = "false",
     .help = "Gives every recipe `shared_scale`, since servers fuse gate and up."},
    {"output_type", IN_BOTH, FP4_OPTION_CHOICE, AT(output_type), .initial = "\"bf16\"",
     CHOICES("bf16", "fp16", "fp32"), .help = "What outputs are rounded to."},
    {"save", IN_BOTH, FP4_OPTION_CHOICES, AT(save), .initial = "[\"output\"]",
     CHOICES("output", "quantized"), .help = "The tensors to keep; `[]` keeps only the figures."},
    {"accuracy", IN_BOTH, FP4_OPTION_BOOL, AT(accuracy), .initial = "true",
     .help = "Also compute the layer unquantized, and record the error."},
    {"timing", IN_BOTH, FP4_OPTION_TIMING,
     .help = "A group of the settings below. Without it, or if `false`, one run is timed as it "
             "happens."},
    {"placement", IN_BOTH, FP4_OPTION_CHOICE, AT(placement), .initial = "\"contiguous\"",
     CHOICES("contiguous", "balanced"), .help = "Of experts on ranks: in order, or by their rows."},
    {"sums", IN_BOTH, FP4_OPTION_CHOICE, AT(sums), .initial = "\"fp32\"", CHOICES("fp32", "bf16"),
     .help = "What the sums travel in, from the experts' ranks back to the tokens'."},
    {"estimate", IN_BOTH, FP4_OPTION_ESTIMATE,
     .help = "A group of the settings below: a cluster that one device stands in for."},

    {"name", FP4_IN_LAYER, FP4_OPTION_NAME, AT(name), .required = true,
     .help = "Unique; 1 to 255 bytes, with no `/` or control character."},
    {"op", FP4_IN_LAYER, FP4_OPTION_CHOICE, AT(op), .required = true, .choices = fp4_op_names,
     .help = "What the layer computes."},
    {"each", FP4_IN_LAYER, FP4_OPTION_STRUCTURE,
     .help = "Variables for `{name}` in the layer's strings: `{ i = \"0..29\"; }`, or an array."},
    {"input", FP4_IN_LAYER, FP4_OPTION_TENSOR, AT(input), .required = true,
     .help = "Activations, [..., K]."},
    {"weight", FP4_IN_LAYER, FP4_OPTION_TENSOR, AT(weight),
     .help = "[N, K] or [G, N, K], for `gemm` and `grouped_gemm`."},
    {"gate", FP4_IN_LAYER, FP4_OPTION_TENSOR, AT(gate),
     .help = "Likewise, for `dual_gemm` and `mlp`."},
    {"up", FP4_IN_LAYER, FP4_OPTION_TENSOR, AT(up), .help = "The same shape as `gate`."},
    {"down", FP4_IN_LAYER, FP4_OPTION_TENSOR, AT(down),
     .help = "For `mlp`; its K is the N of `gate`."},
    {"gate_up", FP4_IN_LAYER, FP4_OPTION_TENSOR, AT(gate_up),
     .help = "One fused tensor in place of `gate` and `up`."},
    {"gate_up_order", FP4_IN_LAYER, FP4_OPTION_CHOICE, AT(gate_up_order), .initial = "\"halves\"",
     CHOICES("halves", "interleaved"), .help = "Of `gate_up` and its bias; the gate comes first."},
    {"transposed", FP4_IN_LAYER, FP4_OPTION_BOOL, AT(transposed), .initial = "false",
     .help = "Whether all its weights are [K, N]. Never guessed."},
    {"bias", FP4_IN_LAYER, FP4_OPTION_TENSOR, AT(bias),
     .help = "[N] or [G, N]. Not quantized; added in fp32."},
    {"gate_bias", FP4_IN_LAYER, FP4_OPTION_TENSOR, AT(gate_bias), .help = "Likewise."},
    {"up_bias", FP4_IN_LAYER, FP4_OPTION_TENSOR, AT(up_bias), .help = "Likewise."},
    {"gate_up_bias", FP4_IN_LAYER, FP4_OPTION_TENSOR, AT(gate_up_bias), .help = "Likewise, fused."},
    {"down_bias", FP4_IN_LAYER, FP4_OPTION_TENSOR, AT(down_bias), .help = "Likewise."},
    {"activation", FP4_IN_LAYER, FP4_OPTION_CHOICE, AT(activation), .initial = "\"silu\"",
     CHOICES("silu", "gelu_tanh", "swiglu_clamped"), .help = "Applied to the gate's product."},
    {"rows", FP4_IN_LAYER, FP4_OPTION_ROWS,
     .help = "Rows of `input` per group: an array, a tensor of integers, or a group to draw them."},
    {"topk_ids", FP4_IN_LAYER, FP4_OPTION_TEXT, AT(topk_ids),
     .help = "[tokens, k] experts, in place of `rows`; -1 is an unused slot. `random` draws them."},
    {"topk_weights", FP4_IN_LAYER, FP4_OPTION_TENSOR, AT(topk_weights),
     .help = "[tokens, k], or all 1. They stay fp32, and apply last."},
    {"calibration", FP4_IN_LAYER, FP4_OPTION_TENSOR, AT(calibration),
     .help = "Activations that GPTQ fits to, and that give a calibrated maximum."},
    {"groups", FP4_IN_LAYER, FP4_OPTION_INTEGER, AT(groups), .min = 1, .max = FP4_MAX_GROUPS,
     .help = "How many values `{g}` takes, where nothing else says."},

    {"warmup", FP4_IN_TIMING, FP4_OPTION_INTEGER, AT(timing.warmup), .initial = "5",
     .max = MAX_REPEATS, .help = "Samples that are thrown away."},
    {"repeats", FP4_IN_TIMING, FP4_OPTION_INTEGER, AT(timing.repeats), .initial = "50", .min = 1,
     .max = MAX_REPEATS, .help = "Samples that are kept."},
    {"cache", FP4_IN_TIMING, FP4_OPTION_CHOICE, AT(timing.cache), .initial = "\"cold\"",
     .choices = fp4_cache_names, .help = "Whether launches rotate over copies of the weights."},
    {"baseline", FP4_IN_TIMING, FP4_OPTION_BOOL, AT(timing.baseline), .initial = "false",
     .help = "Also time the vendor's unquantized product."},
    {"duration", FP4_IN_TIMING, FP4_OPTION_REAL, AT(timing.duration), .initial = "0.0",
     .max = 1000000, .help = "Seconds for which each item is repeated without a rest."},

    {"ranks", FP4_IN_ESTIMATE, FP4_OPTION_INTEGER, AT(estimate.ranks), .required = true, .min = 1,
     .max = 1024, .help = "How many GPUs share the experts."},
    {"bandwidth", FP4_IN_ESTIMATE, FP4_OPTION_REAL, AT(estimate.bandwidth), .required = true,
     .max = 1000000, .help = "What one GPU sends, and receives, in GB/s."},
    {"latency", FP4_IN_ESTIMATE, FP4_OPTION_REAL, AT(estimate.latency), .initial = "10.0",
     .max = 1000000, .help = "Microseconds for each exchange, and for each maximum over ranks."},

    {"min_speed", FP4_IN_ACCEPT, FP4_OPTION_REAL, AT(accept.min_speed), .initial = "0.9", .max = 1,
     .help = "The least share of the median replica's speed."},
    {"equal_checksums", FP4_IN_ACCEPT, FP4_OPTION_BOOL, AT(accept.equal_checksums),
     .initial = "true", .help = "Replicas on one kind of device, and repeats, give the same bits."},
    {"min_tflops", FP4_IN_ACCEPT, FP4_OPTION_REAL, AT(accept.min_tflops), .max = 1000000,
     .help = "A floor, for a node whose GPUs are all slow."},
    {"max_temperature", FP4_IN_ACCEPT, FP4_OPTION_REAL, AT(accept.max_temperature), .max = 200,
     .help = "In °C, over a `duration`."},

    {"groups", FP4_IN_ROWS, FP4_OPTION_INTEGER, AT(rows.groups), .required = true, .min = 1,
     .max = FP4_MAX_GROUPS, .help = "How many groups share the input's rows."},
    {"skew", FP4_IN_ROWS, FP4_OPTION_REAL, AT(rows.skew), .initial = "1.0", .max = 100,
     .help = "Zipf's exponent; 0 is uniform."},

    {"name", FP4_IN_RECIPE, FP4_OPTION_NAME, AT(recipe.name), .required = true,
     .help = "Its name in the result."},
    {"base", FP4_IN_RECIPE, FP4_OPTION_TEXT, AT(recipe.base), .required = true,
     .help = "The built-in recipe that it starts from."},
    {"weights", FP4_IN_RECIPE, FP4_OPTION_TEXT, AT(recipe.weights),
     .help = "Another for the weights; `\"none\"` leaves them bf16."},
    {"inputs", FP4_IN_RECIPE, FP4_OPTION_TEXT, AT(recipe.inputs),
     .help = "Likewise for the inputs."},
    {"hadamard", FP4_IN_RECIPE, FP4_OPTION_INTEGER, AT(recipe.hadamard), .max = 128,
     .help = "Rotates both operands in blocks of 16, 32, 64 or 128."},
    {"shared_scale", FP4_IN_RECIPE, FP4_OPTION_BOOL, AT(recipe.shared_scale), .initial = "false",
     .help = "One tensor scale for gate and up."},
    {"input_amax", FP4_IN_RECIPE, FP4_OPTION_AMAX, AT(recipe.input_amax),
     .help = "A static maximum for the input: a number, `\"calibrated\"` or `\"checkpoint\"`."},
    {"middle_amax", FP4_IN_RECIPE, FP4_OPTION_AMAX, AT(recipe.middle_amax),
     .help = "Likewise for the middle of an `mlp`."},
    {"fallback", FP4_IN_RECIPE, FP4_OPTION_CHOICE, AT(recipe.fallback), .initial = "\"error\"",
     CHOICES("error", "dynamic"), .help = "For an input that calibration never reached."},
    {0},
};

const fp4_option *fp4_option_find(const char *name, unsigned scopes)
{
    for (const fp4_option *option = fp4_options; option->name; option++)
        if ((option->scopes & scopes) && strcmp(option->name, name) == 0) return option;
    return NULL;
}
