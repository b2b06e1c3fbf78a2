#include "runner/report/view.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>

#include "runner/say.h"

/* How many dB below the Gaussian yardstick count as bad. An expert or a token has fewer values,
 * whose SQNR scatters more, so it gets a wider margin. */
static const double OUTPUT_DB = 1, OPERAND_DB = 1, EXPERT_DB = 3, TOKEN_DB = 6;

/* A channel is an outlier if its maximum is this many times the median channel's. An mlp's middle
 * is a product of two values, so it naturally has longer tails. */
static const double INPUT_RATIO = 10, MIDDLE_RATIO = 30;

/* The limit on clipping is well above 3 %, which a recipe that rounds scales down clips of any
 * data. */
static const double CLIPPED_SHARE = 0.08, FLUSHED_SHARE = 0.01;

enum { MAX_CLAUSES = 4 };

/* A reason that is being written. An absent metric is NaN, which compares false, so it adds no
 * clause. */
typedef struct {
    const fp4_line *line;
    const fp4_metrics *metrics;
    fp4_reason reason;
    int clauses;
} draft;

FP4_PRINTF(2, 3) static void add(draft *self, const char *format, ...)
{
    if (self->clauses == MAX_CLAUSES) return;
    char clause[96], *text = self->reason.text;
    va_list args;
    va_start(args, format);
    vsnprintf(clause, sizeof clause, format, args);
    va_end(args);
    const size_t used = strlen(text);
    snprintf(text + used, sizeof self->reason.text - used, "%s%s", used ? "; " : "", clause);
    self->clauses++;
}

int64_t fp4_worst_expert(const fp4_line *line)
{
    int64_t worst = -1;
    double lowest = INFINITY;
    for (int64_t g = 0; !line->group && line->groups->rows && g < line->groups->count; g++) {
        const fp4_group_row *group = &line->groups->rows[g];
        if (group->rows > 0 && group->metrics.sqnr_db < lowest) {
            lowest = group->metrics.sqnr_db;
            worst = g;
        }
    }
    return worst;
}

static void judge_output(draft *self)
{
    const double sqnr = self->metrics->sqnr_db, shortfall = self->line->gaussian_db - sqnr;
    const int64_t overflows = self->line->row->overflows;
    if (overflows > 0 && !self->line->group)
        add(self, "%s overflowed", fp4_format_count(overflows, "output").text);
    else if (overflows > 0 && !(sqnr > -INFINITY))
        add(self, "its outputs overflowed");
    else if (sqnr == -INFINITY)
        add(self, "the exact output is zero, and this one is not");
    else if (shortfall > OUTPUT_DB)
        add(self, "%.1f dB below Gaussian", shortfall);
}

/* Looks for one bad expert or token, which a good mean can hide. It must be worse than both the
 * yardstick and the output as a whole. */
static void judge_parts(draft *self)
{
    const fp4_line *line = self->line;
    const fp4_metrics *metrics = self->metrics;
    if (isnan(line->gaussian_db) || !isfinite(metrics->sqnr_db)) return;
    const double usual = fmin(line->gaussian_db, metrics->sqnr_db);
    const int64_t expert = fp4_worst_expert(line);
    const fp4_group_row *group = expert < 0 ? NULL : &line->groups->rows[expert];
    if (group && group->metrics.sqnr_db < usual - EXPERT_DB)
        add(self, "expert %" PRId64 " has %.1f dB on %s", expert, group->metrics.sqnr_db,
            fp4_format_count(group->rows, "token").text);
    if (metrics->worst_token_sqnr_db < usual - TOKEN_DB)
        add(self, "token %" PRId64 " has %.1f dB", metrics->worst_token,
            metrics->worst_token_sqnr_db);
}

/* Names the operand that is furthest below its own format's yardstick. */
static void blame_operand(draft *self)
{
    const fp4_yardstick yardstick = fp4_yardstick_for(self->line->row);
    const fp4_metrics *metrics = self->metrics;
    const struct {
        const char *subject;
        double db, gaussian_db;
    } operands[] = {{"the weights have", metrics->weight_sqnr_db, yardstick.weight_db},
                    {"the input has", metrics->input_sqnr_db, yardstick.input_db},
                    {"the middle has", metrics->middle_sqnr_db, yardstick.input_db}};
    int worst = -1;
    double furthest = OPERAND_DB;
    for (int i = 0; i < FP4_COUNT(operands); i++) {
        const double shortfall = operands[i].gaussian_db - operands[i].db;
        if (isfinite(shortfall) && shortfall > furthest) {
            furthest = shortfall;
            worst = i;
        }
    }
    if (worst >= 0) add(self, "%s only %.1f dB", operands[worst].subject, operands[worst].db);
}

static void blame_shares(draft *self, const char *operand, double clipped, double flushed)
{
    if (clipped >= CLIPPED_SHARE) add(self, "%.0f%% of %s values clip", 100 * clipped, operand);
    if (flushed >= FLUSHED_SHARE)
        add(self, "%.0f%% of %s blocks flush to zero", 100 * flushed, operand);
}

static void blame_channel(draft *self, const char *operand, int64_t channel, double ratio)
{
    if (ratio == INFINITY)
        add(self, "most %s channels are zero", operand);
    else
        add(self,
            ratio < 1e6 ? "%s channel %" PRId64 " is %.0fx the median"
                        : "%s channel %" PRId64 " is %.1ex the median",
            operand, channel, ratio);
}

/* Outlier channels are named only if the inputs are quantized, since otherwise they do no harm. */
static void blame_channels(draft *self)
{
    const fp4_metrics *metrics = self->metrics;
    if (fp4_yardstick_for(self->line->row).input_db == INFINITY) return;
    if (metrics->channel_ratio >= INPUT_RATIO)
        blame_channel(self, "input", metrics->channel, metrics->channel_ratio);
    if (metrics->middle_channel_ratio >= MIDDLE_RATIO)
        blame_channel(self, "middle", metrics->middle_channel, metrics->middle_channel_ratio);
}

/* Clipped and flushed values are named first, since they are certainly errors, whereas an outlier
 * channel may be harmless. */
static void find_causes(draft *self)
{
    const fp4_metrics *metrics = self->metrics;
    const int symptoms = self->clauses;
    blame_shares(self, "input", metrics->input_clipped, metrics->input_flushed);
    blame_shares(self, "weight", metrics->weight_clipped, metrics->weight_flushed);
    blame_channels(self);
    blame_operand(self);
    if (self->clauses == symptoms) add(self, "no operand stands out");
}

/* An outlier is named here too, since its large signal can make the SQNR look better than it is. */
static void describe_sound_line(draft *self)
{
    const double margin = self->metrics->sqnr_db - self->line->gaussian_db;
    if (self->metrics->sqnr_db == INFINITY)
        add(self, "exact");
    else if (margin > OUTPUT_DB)
        add(self, "%.1f dB above Gaussian", margin);
    else if (!isnan(margin))
        add(self, "within %.0f dB of Gaussian: the format's own error", OUTPUT_DB);
    else if (!isnan(self->metrics->sqnr_db))
        add(self, "no yardstick for this recipe");
    blame_channels(self);
}

fp4_reason fp4_reason_for(const fp4_line *line)
{
    if (fp4_line_is_idle(line)) return (fp4_reason){.text = FP4_NO_TOKENS};
    draft self = {.line = line, .metrics = fp4_line_metrics(line)};
    if (!fp4_row_is(line->row, FP4_DONE)) return self.reason;
    judge_output(&self);
    judge_parts(&self);
    self.reason.bad = self.clauses > 0;
    if (!self.reason.bad)
        describe_sound_line(&self);
    else if (isfinite(self.metrics->sqnr_db))
        find_causes(&self);
    return self.reason;
}
