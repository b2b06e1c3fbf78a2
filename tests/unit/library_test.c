/* libfp4run through its header, on each back end that is here. Only device memory comes from
 * inside. All values are small whole numbers that MXFP4 holds exactly, so each sum has one right
 * value. */
#include <criterion/criterion.h>
#include <criterion/parameterized.h>
#include <pthread.h>

#include "kernels/pool.h"
#include "layers/context.h"
#include "quant/random.h"

enum { GROUPS = 3, N = 72, K = 160, TOKENS = 90, TOP_K = 2, PAD = 5, GUARD = 4096, FILL = 0x7B };

static fp4_context *context;
static fp4_pool pool;
static fp4_error err;
static fp4_bf16 w[GROUPS][N][K + PAD], x[TOKENS][K + PAD];
static fp4_weight_matrix matrices[GROUPS];
static fp4_weights *weights;
static fp4_layer *layer;

#define MUST(call) cr_assert_eq(call, FP4_OK, "%s", err.text)

#define REFUSES(call, words)                                                                       \
    cr_expect((call) == FP4_ERR_INPUT && strstr(err.text, words), "%s: %s", words, err.text)

typedef struct {
    char name[8];
} backend;

#define ON_EACH_BACKEND(name)                                                                      \
    ParameterizedTestParameters(library, name)                                                     \
    {                                                                                              \
        static backend all[] = {{"cpu"}, {"cuda"}};                                                \
        return cr_make_param_array(backend, all, 2);                                               \
    }                                                                                              \
    ParameterizedTest(backend *on, library, name)

static void *upload(const void *from, int64_t bytes)
{
    fp4_status status = FP4_OK;
    void *copy = fp4_pool_upload(&pool, from, bytes, &status, &err);
    MUST(status);
    return copy;
}

static void *download(const void *from, int64_t bytes)
{
    fp4_queue queue = {.device = context->device};
    void *copy = NULL;
    MUST(fp4_fetch(&queue, from, bytes, &copy, &err));
    return copy;
}

/* Every block begins with 6, its largest. The padding between rows is NaN. */
static void draw_rows(fp4_bf16 (*rows)[K + PAD], int count, uint64_t seed)
{
    for (int i = 0; i < count * (K + PAD); i++) {
        const int k = i % (K + PAD), value = k % 16 ? (int)(fp4_random_bits(seed, i) % 9) - 4 : 6;
        rows[i / (K + PAD)][k] = fp4_to_bf16(k < K ? (float)value : NAN);
    }
}

static float product(int token, int group, int column)
{
    float sum = 0;
    for (int k = 0; k < K; k++)
        sum += fp4_from_bf16(x[token][k]) * fp4_from_bf16(w[group][column][k]);
    return sum;
}

static void start(const char *name)
{
    const fp4_context_options options = {sizeof options, .backend = name};
    if (fp4_context_create(&options, &context, &err)) {
        cr_assert_str_neq(name, "cpu", "%s", err.text);
        cr_skip_test("%s", err.text);
    }
    pool.device = context->device;
    draw_rows(x, TOKENS, GROUPS);
    for (int g = 0; g < GROUPS; g++) {
        draw_rows(w[g], N, g);
        matrices[g] = (fp4_weight_matrix){sizeof *matrices, N, K, upload(w[g], sizeof *w), K + PAD};
    }
}

static void stop(void)
{
    fp4_layer_destroy(layer);
    fp4_weights_destroy(weights);
    if (context) fp4_pool_release(&pool);
    fp4_context_destroy(context);
}

TestSuite(library, .fini = stop);

static fp4_status pack(fp4_weights_desc desc)
{
    desc.size = sizeof desc;
    fp4_weights_destroy(weights);
    weights = NULL;
    return fp4_weights_pack(context, &desc, NULL, &weights, &err);
}

static fp4_status create(fp4_layer_desc desc)
{
    desc.size = sizeof desc, desc.weights = weights, desc.output_type = FP4_FP32;
    fp4_layer_destroy(layer);
    layer = NULL;
    return fp4_layer_create(context, &desc, &layer, &err);
}

static uint8_t *take_guarded(int64_t bytes)
{
    uint8_t *filled = memset(malloc(bytes + 2L * GUARD), FILL, bytes + 2L * GUARD);
    uint8_t *copy = upload(filled, bytes + 2L * GUARD);
    free(filled);
    return copy + GUARD;
}

static bool is_untouched(const void *memory, size_t bytes)
{
    const uint8_t *first = memory;
    return *first == FILL && memcmp(first, first + 1, bytes - 1) == 0;
}

/* Gives a copy of what lies between the guards, for free(). */
static void *check_guards(const uint8_t *memory, int64_t bytes)
{
    uint8_t *copy = download(memory - GUARD, bytes + 2L * GUARD);
    cr_expect(is_untouched(copy, GUARD) && is_untouched(copy + GUARD + bytes, GUARD));
    return memmove(copy, copy + GUARD, bytes);
}

typedef struct {
    float y[TOKENS][N + PAD];
    uint32_t flags;
} outcome;

/* The workspace is not aligned. */
static outcome run(fp4_layer_args args)
{
    const int64_t bytes = (int64_t)fp4_layer_workspace_size(layer) + 1;
    outcome got = {0};
    uint8_t *workspace = take_guarded(bytes);
    args.size = sizeof args, args.input = upload(x, sizeof x), args.input_stride = K + PAD;
    args.output = take_guarded(sizeof got.y), args.output_stride = N + PAD;
    args.flags = upload(&got.flags, sizeof got.flags);
    MUST(fp4_layer_run(layer, &args, workspace + 1, NULL, &err));
    void *output = check_guards(args.output, sizeof got.y), *flags = download(args.flags, 4);
    memcpy(got.y, output, sizeof got.y), memcpy(&got.flags, flags, sizeof got.flags);
    free(output), free(flags), free(check_guards(workspace, bytes));
    for (int t = 0; t < TOKENS; t++) cr_expect(is_untouched(&got.y[t][N], PAD * sizeof(float)));
    return got;
}

static void expect_rows(const outcome *got, int first, int end, int group)
{
    for (int t = first; t < end; t++)
        for (int c = 0; c < N; c++)
            cr_assert_eq(got->y[t][c], product(t, group, c), "token %d, column %d", t, c);
}

ON_EACH_BACKEND(any_number_of_tokens_with_strides)
{
    start(on->name);
    for (const char *const *inputs = (const char *[]){"mxfp4", "none", NULL}; *inputs; inputs++) {
        MUST(pack((fp4_weights_desc){.matrices = matrices, .recipe = "mxfp4", .inputs = *inputs}));
        MUST(create((fp4_layer_desc){.max_tokens = TOKENS}));
        for (int tokens = 0; tokens < TOKENS; tokens = 3 * tokens + 2) {
            const outcome got = run((fp4_layer_args){.tokens = tokens});
            expect_rows(&got, 0, tokens, 0);
            cr_expect(got.flags == 0 && is_untouched(got.y[tokens], sizeof *got.y));
        }
    }
}

ON_EACH_BACKEND(group_sizes_come_from_the_device_and_are_cut_to_fit)
{
    static const struct {
        int32_t sizes[GROUPS], ends[GROUPS];
        uint32_t flags;
    } cases[] = {{{7, 0, 70}, {7, 7, 77}},
                 {{0, 0, 0}, {0, 0, 0}},
                 {{-4, 30, 5}, {0, 30, 35}, FP4_FLAG_BAD_ROUTING},
                 {{50, INT32_MAX, INT32_MAX}, {50, TOKENS, TOKENS}, FP4_FLAG_BAD_ROUTING}};
    start(on->name);
    MUST(pack((fp4_weights_desc){.groups = GROUPS, .matrices = matrices, .recipe = "mxfp4"}));
    MUST(create((fp4_layer_desc){.max_tokens = TOKENS, .grouping = FP4_GROUP_SIZES}));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const int32_t *ends = cases[i].ends, *sizes = upload(cases[i].sizes, sizeof cases->sizes);
        const outcome got = run((fp4_layer_args){.tokens = TOKENS, .group_sizes = sizes});
        cr_expect_eq(got.flags, cases[i].flags);
        for (int g = 0; g < GROUPS; g++) expect_rows(&got, g ? ends[g - 1] : 0, ends[g], g);
        for (int t = ends[GROUPS - 1]; t < TOKENS; t++)
            cr_expect(is_untouched(got.y[t], sizeof *got.y));
    }
}

/* Two ranks as threads, which meet in the callbacks as a program's own transport would. */
typedef struct {
    pthread_barrier_t *meeting;
    int rank;
    fp4_weights *weights;
    fp4_layer *layer;
    fp4_layer_args args;
    void *workspace;
    const char *send;
    const int64_t *send_bytes;
    fp4_status status;
} rank_thread;

static rank_thread ranks[2];

static fp4_status copy_parts(void *own, const void *send, const int64_t *send_bytes, void *receive,
                             const int64_t *receive_bytes, fp4_stream stream, fp4_error *why)
{
    rank_thread *self = own;
    fp4_queue queue = {context->device, stream};
    const fp4_backend *device = queue.device->backend;
    const fp4_status before = device->finish(&queue, why);
    self->send = send, self->send_bytes = send_bytes;
    pthread_barrier_wait(self->meeting);
    for (int from = 0; from < 2; from++)
        device->copy(&queue, (char *)receive + from * receive_bytes[0],
                     ranks[from].send + self->rank * ranks[from].send_bytes[0],
                     receive_bytes[from]);
    const fp4_status after = device->finish(&queue, why);
    pthread_barrier_wait(self->meeting);
    return before ? before : after;
}

static fp4_status keep_maximum(void *own, float *value, fp4_stream stream, fp4_error *why)
{
    return FP4_OK; /* every rank's is 6 */
}

static void *run_rank(void *own)
{
    rank_thread *self = own;
    fp4_error why;
    self->status = fp4_layer_run(self->layer, &self->args, self->workspace, NULL, &why);
    fp4_queue queue = {.device = context->device};
    if (!self->status) self->status = context->device->backend->finish(&queue, &why);
    return NULL;
}

/* Rank 0 has experts 0 and 2, and a third of the tokens. */
static void create_rank(rank_thread *self, const int32_t *ids, float *y)
{
    const int first = self->rank ? TOKENS / 3 : 0, end = self->rank ? TOKENS : TOKENS / 3;
    const fp4_weight_matrix own[] = {matrices[self->rank], matrices[2]};
    const fp4_weights_desc packing = {sizeof packing, 2 - self->rank, own, .recipe = "mxfp4"};
    const fp4_exchange exchange = {sizeof exchange,      self->rank,      2,          GROUPS,
                                   (int32_t[]){0, 1, 0}, .context = self, copy_parts, keep_maximum};
    MUST(fp4_weights_pack(context, &packing, NULL, &self->weights, &err));
    const fp4_layer_desc desc = {sizeof desc,           self->weights,  .output_type = FP4_FP32,
                                 .grouping = FP4_TOP_K, .top_k = TOP_K, .max_tokens = TOKENS,
                                 .exchange = &exchange};
    MUST(fp4_layer_create(context, &desc, &self->layer, &err));
    self->workspace = take_guarded((int64_t)fp4_layer_workspace_size(self->layer));
    self->args = (fp4_layer_args){sizeof self->args,
                                  .tokens = end - first,
                                  .input = upload(x[first], (end - first) * (int64_t)sizeof *x),
                                  .input_stride = K + PAD,
                                  .output = y + (int64_t)first * N,
                                  .topk_ids = ids + (int64_t)first * TOP_K};
}

ON_EACH_BACKEND(two_callbacks_spread_the_experts_over_ranks)
{
    start(on->name);
    int32_t ids[TOKENS][TOP_K];
    for (int i = 0; i < TOKENS * TOP_K; i++)
        ids[i / TOP_K][i % TOP_K] = (int32_t)(fp4_random_bits(7, i) % (GROUPS + 1)) - 1;
    const int64_t bytes = sizeof(float[TOKENS][N]);
    uint8_t *y = take_guarded(bytes);
    pthread_barrier_t meeting;
    pthread_t other;
    pthread_barrier_init(&meeting, NULL, 2);
    for (int rank = 0; rank < 2; rank++) {
        ranks[rank] = (rank_thread){&meeting, rank};
        create_rank(&ranks[rank], upload(ids, sizeof ids), (float *)y);
    }
    cr_assert_eq(pthread_create(&other, NULL, run_rank, &ranks[1]), 0);
    run_rank(&ranks[0]);
    pthread_join(other, NULL);
    float(*got)[N] = check_guards(y, bytes);
    for (int i = 0; i < TOKENS * N; i++) {
        float sum = 0;
        for (const int32_t *id = ids[i / N]; id < ids[i / N] + TOP_K; id++)
            sum += *id < 0 ? 0 : product(i / N, *id, i % N);
        cr_assert_eq(got[i / N][i % N], sum, "token %d, column %d", i / N, i % N);
    }
    free(got);
    for (rank_thread *own = ranks; own < ranks + 2; own++) {
        cr_expect_eq(own->status, FP4_OK);
        free(check_guards(own->workspace, (int64_t)fp4_layer_workspace_size(own->layer)));
        fp4_layer_destroy(own->layer);
        fp4_weights_destroy(own->weights);
    }
}

ON_EACH_BACKEND(bad_ids_and_nan_raise_flags_and_harm_nothing_else)
{
    const int32_t unused[] = {-1, GROUPS, -2, INT32_MAX, INT32_MIN};
    start(on->name);
    MUST(pack((fp4_weights_desc){.groups = GROUPS, .matrices = matrices, .recipe = "mxfp4"}));
    MUST(create((fp4_layer_desc){.max_tokens = TOKENS, .grouping = FP4_TOP_K, .top_k = TOP_K}));
    for (int turn = 0; turn < 10; turn++) {
        const int tokens = turn % 2 ? TOKENS : 4, first = turn >= 8;
        int32_t ids[TOKENS][TOP_K];
        for (int t = 0; t < TOKENS; t++)
            ids[t][t % 2] = t % GROUPS, ids[t][1 - t % 2] = unused[turn / 2];
        if (first) x[0][K - 1] = FP4_BF16_INF;
        const outcome got =
            run((fp4_layer_args){.tokens = tokens, .topk_ids = upload(ids, sizeof ids)});
        cr_expect_eq(got.flags,
                     (turn < 2 ? 0 : FP4_FLAG_BAD_ROUTING) | (first ? FP4_FLAG_NOT_FINITE : 0));
        for (int t = first; t < tokens; t++) expect_rows(&got, t, t + 1, t % GROUPS);
        cr_expect_eq(!!isnan(got.y[0][0]), first);
    }
}

/* Row 0 begins with the codes for 1.5 and -4 under a scale of 2. Row 1 ends with 6 under 1/2. */
ON_EACH_BACKEND(stored_codes_are_taken_as_they_are)
{
    uint8_t codes[N][K / 2] = {{0xE3}, {[K / 2 - 1] = 0x70}}, e4m3[N][K / 16], e8m0[N][K / 32];
    memset(e4m3, 0x30, sizeof e4m3), memset(e8m0, 126, sizeof e8m0);
    e4m3[0][0] = 0x40, e8m0[0][0] = 128;
    start(on->name);
    for (int nv = 0; nv < 2; nv++) {
        const fp4_weight_matrix stored = {sizeof stored,
                                          N,
                                          K,
                                          .codes = upload(codes, sizeof codes),
                                          .scales = nv ? upload(e4m3, sizeof e4m3)
                                                       : upload(e8m0, sizeof e8m0),
                                          .tensor_scale = 0.25f};
        MUST(pack((fp4_weights_desc){
            .matrices = &stored, .recipe = nv ? "nvfp4" : "mxfp4", .inputs = "none"}));
        MUST(create((fp4_layer_desc){.max_tokens = TOKENS}));
        const outcome got = run((fp4_layer_args){.tokens = TOKENS});
        for (int t = 0; t < TOKENS; t++) {
            const float factor = nv ? 0.25f : 1;
            cr_expect_eq(got.y[t][0],
                         factor * (3 * fp4_from_bf16(x[t][0]) - 8 * fp4_from_bf16(x[t][1])));
            cr_expect_eq(got.y[t][1], factor * 3 * fp4_from_bf16(x[t][K - 1]));
            cr_expect_eq(got.y[t][2], 0);
        }
    }
}

/* Twice the bf16 of the routed rows' input, middle and output, beside a fixed part. */
ON_EACH_BACKEND(the_workspace_of_a_block_is_bounded)
{
    enum { HIDDEN = 512, WIDTH = 256, MANY = 1 << 16, FIXED = 160 << 20 };
    start(on->name);
    fp4_bf16 *values = malloc(sizeof *values * HIDDEN * WIDTH);
    for (int i = 0; i < HIDDEN * WIDTH; i++)
        values[i] = fp4_to_bf16((float)(fp4_random_bits(1, i) % 9) - 4);
    const fp4_weight_matrix in = {sizeof in, WIDTH, HIDDEN,
                                  upload(values, sizeof *values * HIDDEN * WIDTH)};
    const fp4_weight_matrix out = {sizeof out, HIDDEN, WIDTH, in.values};
    free(values);
    for (int i = 0; i < 6; i++) {
        const fp4_weights_desc desc = {.recipe = i % 2 ? "nvfp4" : "mxfp4",
                                       .inputs =
                                           (const char *[]){NULL, "none", "fp8-token"}[i / 2]};
        MUST(pack(
            (fp4_weights_desc){.matrices = &out, .recipe = desc.recipe, .inputs = desc.inputs}));
        fp4_weights *down = weights;
        weights = NULL;
        MUST(pack((fp4_weights_desc){
            .matrices = &in, .up = &in, .recipe = desc.recipe, .inputs = desc.inputs}));
        MUST(create((fp4_layer_desc){
            .down = down, .max_tokens = MANY, .grouping = FP4_TOP_K, .top_k = 64}));
        cr_expect_leq(fp4_layer_workspace_size(layer),
                      64L * MANY * 2 * 2 * (2 * HIDDEN + WIDTH) + FIXED);
        fp4_layer_destroy(layer), layer = NULL;
        fp4_weights_destroy(down);
    }
}

ON_EACH_BACKEND(a_lack_of_memory_is_a_status_and_passes)
{
    start(on->name);
    const int64_t bytes = context->own.memory_bytes;
    context->own.memory_bytes = sizeof w;
    cr_expect_eq(pack((fp4_weights_desc){.groups = GROUPS, .matrices = matrices}), FP4_ERR_MEMORY);
    cr_expect(!weights && strstr(err.text, "memory"), "%s", err.text);
    context->own.memory_bytes = bytes;
    MUST(pack((fp4_weights_desc){.groups = GROUPS, .matrices = matrices}));
}

Test(library, bad_contexts_are_refused)
{
    fp4_context_options options = {sizeof options, .backend = "tpu"};
    REFUSES(fp4_context_create(&options, &context, &err), "no back end \"tpu\"");
    options = (fp4_context_options){sizeof options, .backend = "cpu", .device = 1};
    REFUSES(fp4_context_create(&options, &context, &err), "no device 1");
    options.size = 0;
    REFUSES(fp4_context_create(&options, &context, &err), "sizeof(fp4_context_options)");
    cr_expect(fp4_context_create(&options, &context, NULL) == FP4_ERR_INPUT && !context);
}

Test(library, bad_weights_are_refused)
{
    start("cpu");
    REFUSES(pack((fp4_weights_desc){0}), "`matrices` is NULL");
    REFUSES(pack((fp4_weights_desc){.matrices = matrices, .groups = -1}), "groups is -1");
    REFUSES(pack((fp4_weights_desc){.matrices = matrices, .recipe = "int4"}),
            "\"int4\" is not known");
    REFUSES(pack((fp4_weights_desc){.matrices = matrices, .hadamard = 8}), "hadamard is 8");
    REFUSES(pack((fp4_weights_desc){.matrices = matrices, .kernel = "sm90"}), "this device has");
    matrices[1].n--;
    REFUSES(pack((fp4_weights_desc){.matrices = matrices, .up = matrices + 1}),
            "up[0]: it is [71, 160]");
    matrices[2].stride = K - 1;
    REFUSES(pack((fp4_weights_desc){.matrices = matrices, .groups = 3}), "matrices[2]: its stride");
    matrices[0].k = K + 1;
    REFUSES(pack((fp4_weights_desc){.matrices = matrices}), "NaN or Inf");
    matrices[0].values = NULL;
    REFUSES(pack((fp4_weights_desc){.matrices = matrices}), "it needs `values`");
    matrices[0].n = INT64_MAX;
    REFUSES(pack((fp4_weights_desc){.matrices = matrices}), "2^44 elements");
    cr_expect_null(weights);
}

Test(library, bad_layers_are_refused)
{
    const int64_t rows[GROUPS] = {1, 2, 3};
    start("cpu");
    REFUSES(create((fp4_layer_desc){0}), "`weights` is NULL");
    MUST(pack((fp4_weights_desc){.groups = GROUPS, .matrices = matrices}));
    REFUSES(create((fp4_layer_desc){0}), "set `grouping`");
    REFUSES(create((fp4_layer_desc){.grouping = FP4_TOP_K}), "top_k is 0");
    REFUSES(create((fp4_layer_desc){.grouping = FP4_SEPARATE_INPUTS}), "needs `group_rows`");
    REFUSES(create((fp4_layer_desc){.grouping = FP4_GROUP_SIZES, .down = weights}),
            "packed with `up`");
    REFUSES(create((fp4_layer_desc){.grouping = FP4_GROUP_SIZES, .max_tokens = 1L << 31}),
            "max_tokens is");
    REFUSES(create((fp4_layer_desc){.grouping = FP4_GROUP_SIZES, .group_rows = rows}),
            "group_rows");
    REFUSES(create((fp4_layer_desc){.grouping = FP4_GROUP_SIZES, .input_amax = NAN}),
            "input_amax is nan");
    REFUSES(create((fp4_layer_desc){.grouping = FP4_GROUP_SIZES, .middle_amax = 1}),
            "needs `down`");
    cr_expect_null(layer);
}

Test(library, bad_runs_are_refused)
{
    start("cpu");
    MUST(pack((fp4_weights_desc){.matrices = matrices}));
    MUST(create((fp4_layer_desc){.max_tokens = 2}));
    const fp4_layer_args good = {sizeof good, 2, x, take_guarded(sizeof(float[2][N]))};
    const struct {
        fp4_layer_args args;
        const char *words;
    } cases[] = {{{0}, "sizeof(fp4_layer_args)"},
                 {{sizeof good, 3, x, good.output}, "tokens is 3"},
                 {{sizeof good, 2, NULL, good.output}, "`input` is NULL"},
                 {{sizeof good, 2, x, (char *)good.output + 2}, "`output` must be aligned"},
                 {{sizeof good, 2, x, good.output, .input_stride = K - 1}, "input_stride is 159"},
                 {{sizeof good, 2, x, good.output, .topk_ids = x}, "no use for that routing"}};
    void *workspace = take_guarded((int64_t)fp4_layer_workspace_size(layer));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        REFUSES(fp4_layer_run(layer, &cases[i].args, workspace, NULL, &err), cases[i].words);
    REFUSES(fp4_layer_run(layer, &good, NULL, NULL, &err), "`workspace` is NULL");
    REFUSES(fp4_layer_run(NULL, &good, workspace, NULL, &err), "the layer is NULL");
    cr_expect(is_untouched(good.output, sizeof(float[2][N])));
}
