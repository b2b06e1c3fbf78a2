/* The maxima that a recipe sets for the input and the middle: numbers, or those of calibration. */
#include "runner/run/pass.h"

enum { WIDEST_ROTATION = 128 };

float *fp4_rotated_maxima(fp4_pass *pass, const fp4_loaded_operand *operand, fp4_status *status,
                          fp4_error *err)
{
    const int count = operand->values.count, hadamard = pass->recipe->hadamard;
    float *amax = fp4_arena_array(pass->arena, count, sizeof *amax);
    if (operand->amax && !hadamard)
        memcpy(amax, operand->amax, count * sizeof *amax);
    else if (!*status)
        *status = fp4_find_maxima(pass->loaded, operand, hadamard, amax, err);
    return amax;
}

static int calibration_of(const fp4_loaded *loaded, int g)
{
    return loaded->layer->arguments[FP4_CALIBRATION].per_group ? g : 0;
}

/* Raises *amax by what a piece of a gate and its up make of all the group's calibration. */
static fp4_status scan_middles(fp4_pass *exact, const fp4_piece *piece, int64_t step, int hadamard,
                               float *amax, fp4_error *err)
{
    const fp4_loaded *loaded = exact->loaded;
    const int index = calibration_of(loaded, piece->part.first_matrix);
    const int64_t rows = fp4_extent_of(&loaded->calibration.values, index).rows;
    fp4_weights *packed = NULL;
    fp4_status status =
        fp4_pass_pack(exact, 0, &piece->values, piece->part, NULL, NULL, &packed, err);
    for (int64_t first = 0; !status && first < rows; first += step) {
        fp4_piece tokens = {
            &loaded->calibration, {index, .first_row = first}, fp4_min(step, rows - first)};
        fp4_operand middle = {0};
        void *values = NULL;
        status = fp4_piece_load(&tokens, loaded, 1, err);
        if (!status)
            status = fp4_multiply_pieces(exact, packed, &tokens, NULL, FP4_BF16, &values, err);
        fp4_operand_add(&middle, values, tokens.rows, piece->rows, piece->rows);
        if (!status)
            status = fp4_raise_maxima(loaded, &exact->middle, &middle, (fp4_part){0}, hadamard,
                                      amax, err);
        fp4_piece_close(&tokens);
    }
    fp4_weights_destroy(packed);
    return status;
}

/* Calibration has no routing, so every expert takes all its tokens, with unquantized operands. */
static fp4_status calibrate_middle(fp4_pass *pass, float *seen, fp4_error *err)
{
    const fp4_loaded *loaded = pass->loaded;
    const fp4_layer_plan *layer = loaded->layer;
    fp4_pass exact = {loaded, &fp4_unquantized, FP4_BF16, pass->pool, pass->arena};
    fp4_pass_start(&exact);
    fp4_status status = FP4_OK;
    for (int g = 0; g < layer->group_count; g++) {
        const fp4_group *group = &layer->gemms[0].groups[g],
                        max = fp4_piece_shape(loaded, group, 2);
        const int64_t step = fp4_round_up(max.n, WIDEST_ROTATION);
        for (int64_t first = 0; !status && first < group->n; first += step) {
            fp4_piece piece = {&loaded->weights[0],
                               {g, layer->group_count - 1, first},
                               fp4_min(step, group->n - first)};
            status = fp4_piece_load(&piece, loaded, 2, err);
            if (!status)
                status = scan_middles(&exact, &piece, max.m, pass->recipe->hadamard,
                                      &seen[group->input], err);
            fp4_piece_close(&piece);
        }
    }
    return status;
}

static fp4_status fall_back(fp4_pass *pass, int g, fp4_error *err)
{
    const fp4_layer_plan *layer = pass->loaded->layer;
    const fp4_argument *argument = &layer->arguments[FP4_CALIBRATION];
    pass->fell_back = true;
    if (pass->recipe->may_fall_back) return FP4_OK;
    char expert[32] = "the layer";
    if (argument->per_group) snprintf(expert, sizeof expert, "expert %d", g);
    return fp4_fail(err, FP4_ERR_INPUT,
                    "layer %s: calibration never reached %s: %s is empty or all zeros; "
                    "calibrate on more tokens, or set the recipe's fallback to \"dynamic\"",
                    layer->settings->name, expert,
                    argument->references[calibration_of(pass->loaded, g)]);
}

static fp4_status calibrate(fp4_pass *pass, int gemm, float *amax, fp4_error *err)
{
    const fp4_loaded *loaded = pass->loaded;
    const int count = loaded->input.values.count;
    if (loaded->bad_calibration.text[0])
        return fp4_fail(err, FP4_ERR_INPUT, "%s", loaded->bad_calibration.text);
    fp4_status status = FP4_OK;
    float *seen = gemm ? fp4_arena_array(pass->arena, count, sizeof *seen)
                       : fp4_rotated_maxima(pass, &loaded->calibration, &status, err);
    if (gemm) status = calibrate_middle(pass, seen, err);
    for (int g = 0; !status && g < count; g++) {
        const float own = seen[gemm ? g : calibration_of(loaded, g)];
        if (own > 0)
            amax[g] = own;
        else if (loaded->input.amax[g] > 0)
            status = fall_back(pass, g, err);
    }
    return status;
}

fp4_status fp4_take_static_maxima(fp4_pass *pass, int gemm, float *amax, fp4_error *err)
{
    const double wanted = gemm ? pass->recipe->middle_amax : pass->recipe->input_amax;
    /* Only a GPTQ recipe may lack the tensor. The input, with its own maxima, stands in for it. */
    if (wanted == FP4_CALIBRATED && pass->loaded->layer->settings->calibration)
        return calibrate(pass, gemm, amax, err);
    for (int i = 0; wanted > 0 && i < pass->loaded->input.values.count; i++)
        amax[i] = (float)wanted;
    return FP4_OK;
}
