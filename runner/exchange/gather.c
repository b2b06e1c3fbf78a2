#include "runner/exchange/gather.h"

#include "runner/measure/metrics.h"

enum { PIECE = 16 << 20 };

/* Rank 0's arrays. An operand has one of each of its kinds. */
enum { AMAX, TENSOR_SCALES, ERRORS, CODES, SCALES, KINDS };
enum {
    INPUT = 0,
    MIDDLE = KINDS,
    WEIGHTS = 2 * KINDS,
    OUTPUT = 4 * KINDS,
    ROW_ERRORS,
    TOKEN_ERRORS,
    SHARES,
    ROW,
    SAMPLES,
    COLUMN_MAXIMA = SAMPLES + 2,
    ARRAYS = COLUMN_MAXIMA + 2
};

typedef struct {
    int64_t array, offset, bytes; /* the array is -1 after a rank's last piece */
} label;

typedef struct {
    fp4_team *team;
    const fp4_layer_plan *layer;
    const fp4_share_plan *share; /* that is being sent */
    void *arrays[ARRAYS];
    fp4_status status;
    fp4_error *err;
} gathering;

typedef struct {
    const void *from; /* NULL if there is nothing to send */
    int64_t unit;     /* the bytes of a token, a matrix or a row */
    bool on_device;
} source;

static void put(gathering *self, int array, int64_t offset, source data, int64_t first,
                int64_t count)
{
    const fp4_device *device = &self->team->rank_ctx->device;
    const int64_t bytes = data.from ? count * data.unit : 0;
    const bool is_local = self->team->rank == 0;
    char *buffer = is_local ? NULL : fp4_calloc(fp4_min(bytes, PIECE), 1);
    for (int64_t done = 0; !self->status && done < bytes; done += PIECE) {
        const label own = {array, offset * data.unit + done, fp4_min(PIECE, bytes - done)};
        const char *from = (const char *)data.from + first * data.unit + done;
        char *to = is_local ? (char *)self->arrays[array] + own.offset : buffer;
        if (data.on_device)
            self->status = device->backend->download(device, to, from, own.bytes, self->err);
        else // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): rank 0 has the arrays
            memcpy(to, from, own.bytes);
        if (is_local) continue;
        fp4_team_send(self->team, 0, &own, sizeof own);
        fp4_team_send(self->team, 0, buffer, own.bytes);
    }
    free(buffer);
}

static fp4_status finish(gathering *self)
{
    fp4_team *team = self->team;
    if (team->rank > 0) fp4_team_send(team, 0, &(label){-1}, sizeof(label));
    for (int from = 1; team->rank == 0 && from < team->size;) {
        label own;
        fp4_team_receive(team, from, &own, sizeof own);
        if (own.array < 0)
            from++;
        else
            fp4_team_receive(team, from, (char *)self->arrays[own.array] + own.offset, own.bytes);
    }
    return fp4_team_agree(team, self->status, self->err);
}

static void put_tokens(gathering *self, int array, source data)
{
    put(self, array, self->share->first_token, data, 0, self->share->tokens);
}

static void put_matrices(gathering *self, int array, source data, int sides)
{
    const int own = self->share->expert_count, all = self->layer->group_count;
    for (int i = 0; i < sides * own; i++)
        put(self, array, fp4_weight_index(all, self->share->experts[i % own], i / own), data, i, 1);
}

static void put_rows(gathering *self, int array, const fp4_errors *errors)
{
    const fp4_group *own = self->share->layer.gemms->groups, *all = self->layer->gemms->groups;
    for (int i = 0; i < self->share->expert_count; i++)
        put(self, array, all[self->share->experts[i]].first_row, (source){errors, sizeof *errors},
            own[i].first_row, own[i].m);
}

/* An operand's arrays, in units of that many rows. */
static void describe_operand(const fp4_quantized *record, int64_t rows, source kinds[KINDS])
{
    const fp4_matrix bytes =
        record->bytes.count ? fp4_host_matrix(&record->bytes, 0) : (fp4_matrix){0};
    const int64_t blocks = rows * fp4_row_blocks(bytes.format, bytes.k);
    kinds[AMAX] = (source){record->amax, sizeof(float)};
    kinds[TENSOR_SCALES] = (source){record->tensor_scales, sizeof(float)};
    kinds[ERRORS] = (source){record->errors, rows * (int64_t)sizeof(fp4_errors)};
    kinds[CODES] = (source){bytes.codes, fp4_code_bytes(bytes.format, blocks), true};
    kinds[SCALES] = (source){bytes.scales, blocks, true};
}

static void put_share(gathering *self, const fp4_share_pass *pass)
{
    const fp4_layer_plan *layer = self->layer;
    const int64_t row_bytes = fp4_last_gemm(layer)->groups->n * fp4_type_size(pass->home.type);
    source kinds[KINDS];
    self->share = &pass->share->plan;
    describe_operand(&pass->home.inputs[0], 1, kinds);
    for (int kind = 0; kind < ERRORS; kind++)
        put(self, INPUT + kind, 0, kinds[kind], 0, self->share->rank == 0);
    for (int kind = ERRORS; kind < KINDS; kind++) put_tokens(self, INPUT + kind, kinds[kind]);
    put(self, MIDDLE + AMAX, 0, (source){pass->experts.inputs[1].amax, sizeof(float)}, 0,
        self->share->rank == 0);
    put_rows(self, MIDDLE + ERRORS, pass->experts.inputs[1].errors);
    for (int s = 0; s < layer->gemm_count; s++) {
        describe_operand(&pass->experts.weights[s], layer->gemms[s].groups->n, kinds);
        for (int kind = 0; kind < KINDS; kind++)
            put_matrices(self, WEIGHTS + s * KINDS + kind, kinds[kind], layer->gemms[s].sides);
    }
    put_tokens(self, OUTPUT, (source){pass->home.output, row_bytes, true});
    put_tokens(self, TOKEN_ERRORS, (source){pass->token_errors, sizeof(fp4_errors)});
    put_rows(self, ROW_ERRORS, pass->row_errors);
    put(self, SHARES, self->share->rank, (source){&pass->figures, sizeof pass->figures}, 0, 1);
}

static fp4_status make_room_for_operands(gathering *self, fp4_pass *whole)
{
    const int gemms = self->layer->gemm_count;
    fp4_status status = gemms > 1 ? fp4_shape_middle(whole, NULL, self->err) : FP4_OK;
    for (int i = 0; !status && i < 2 * gemms; i++) {
        const int gemm = i / 2, weights = i % 2;
        source kinds[KINDS];
        status = fp4_start_record(whole, gemm, weights, self->err);
        if (status) break;
        describe_operand(weights ? &whole->weights[gemm] : &whole->inputs[gemm], 1, kinds);
        for (int kind = 0; kind < KINDS; kind++)
            self->arrays[weights * WEIGHTS + gemm * KINDS + kind] = (void *)kinds[kind].from;
    }
    return status;
}

static fp4_status make_room(gathering *self, fp4_pass *whole, fp4_output_errors *errors,
                            fp4_outcome *outcome)
{
    const fp4_layer_plan *layer = self->layer;
    const fp4_routing_plan *routing = &layer->routing;
    fp4_arena *arena = whole->arena;
    void **arrays = self->arrays;
    fp4_status status = make_room_for_operands(self, whole);
    arrays[OUTPUT] = whole->output = fp4_tempfile_alloc(
        whole->tempfile, fp4_layer_output_count(layer) * fp4_type_size(whole->type), &status,
        self->err);
    arrays[ROW_ERRORS] = errors->rows = fp4_arena_array(arena, routing->rows, sizeof(fp4_errors));
    arrays[TOKEN_ERRORS] = errors->tokens =
        fp4_arena_array(arena, routing->tokens, sizeof(fp4_errors));
    arrays[SHARES] = outcome->shares = fp4_arena_array(arena, layer->ranks, sizeof(fp4_share_row));
    arrays[ROW] = &outcome->row;
    for (int i = 0; i < 2; i++)
        arrays[SAMPLES + i] = outcome->samples[i] =
            fp4_arena_array(arena, layer->settings->timing.repeats, sizeof(double));
    return status;
}

fp4_status fp4_gather_pass(const fp4_block_pass *pass, const fp4_outcome *busiest, fp4_pass *whole,
                           fp4_output_errors *errors, fp4_outcome *outcome, fp4_error *err)
{
    gathering self = {pass->team, pass->block->spread.layer, .err = err};
    const fp4_status status = fp4_team_agree(
        self.team, self.team->rank == 0 ? make_room(&self, whole, errors, outcome) : FP4_OK, err);
    if (status) return status;
    FP4_EACH_SHARE (own, pass) put_share(&self, own);
    if (busiest) put(&self, ROW, 0, (source){&busiest->row, sizeof busiest->row}, 0, 1);
    for (int i = 0; busiest && i < 2; i++)
        put(&self, SAMPLES + i, 0, (source){busiest->samples[i], sizeof(double)}, 0,
            self.layer->settings->timing.repeats);
    return finish(&self);
}

fp4_status fp4_gather_channels(const fp4_block_pass *exact, fp4_pass *whole, fp4_error *err)
{
    gathering self = {exact->team, exact->block->spread.layer, .err = err};
    for (int gemm = 0; gemm < self.layer->gemm_count; gemm++) {
        const int64_t bytes = self.layer->gemms[gemm].groups->k * (int64_t)sizeof(fp4_bf16);
        if (self.team->rank == 0)
            self.arrays[COLUMN_MAXIMA + gemm] = whole->column_maxima[gemm] =
                fp4_arena_array(whole->arena, self.layer->group_count, bytes);
        FP4_EACH_SHARE (own, exact) {
            fp4_bf16 *maxima = NULL;
            self.share = &own->share->plan;
            if (!self.status)
                self.status = fp4_fetch_column_maxima(&own->experts, gemm, &maxima, err);
            put_matrices(&self, COLUMN_MAXIMA + gemm, (source){maxima, bytes}, 1);
            free(maxima);
        }
    }
    return finish(&self);
}
