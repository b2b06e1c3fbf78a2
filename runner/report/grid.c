#include "runner/report/grid.h"

#include <stdlib.h>

#include "quant/alloc.h"
#include "quant/number.h"
#include "runner/say.h"

typedef struct {
    const fp4_column *columns;
    int column_count;
    fp4_cell_writer *write_cell;
    const void *context;
    int *widths;
} grid;

enum { HEADINGS = -1, GAP = 2 };

/* Gives the cell's width in characters. */
static int read_cell(const grid *self, int64_t row, int column, char *cell)
{
    cell[0] = 0;
    if (row == HEADINGS)
        snprintf(cell, FP4_CELL_SIZE, "%s", self->columns[column].heading);
    else
        self->write_cell(self->context, row, column, cell);
    int width = 0;
    for (const char *at = fp4_make_printable(cell); *at; at++) width += (*at & 0xC0) != 0x80;
    return width;
}

static void print_row(const grid *self, int64_t row)
{
    char cell[FP4_CELL_SIZE];
    int owed = 0; /* padding that is printed only if more text follows on the line */
    for (int column = 0; column < self->column_count; column++) {
        if (self->widths[column] == 0) continue;
        const int width = read_cell(self, row, column, cell), spare = self->widths[column] - width;
        const int before = self->columns[column].numeric ? spare : 0;
        owed += before;
        if (width > 0) printf("%*s%s", owed, "", cell);
        owed = (width > 0 ? 0 : owed) + spare - before + GAP;
    }
    putchar('\n');
    for (int column = 0; column < self->column_count && row != HEADINGS; column++)
        if (self->columns[column].below && read_cell(self, row, column, cell) > 0)
            printf("%*s%s\n", GAP, "", cell);
}

void fp4_print_grid(const fp4_column *columns, int column_count, int64_t row_count,
                    fp4_cell_writer *write_cell, const void *context)
{
    const grid self = {columns, column_count, write_cell, context,
                       fp4_calloc(column_count, sizeof(int))};
    char cell[FP4_CELL_SIZE];
    for (int column = 0; column < column_count; column++) {
        if (columns[column].below) continue;
        int64_t width = 0;
        for (int64_t row = 0; row < row_count; row++)
            width = fp4_max(width, read_cell(&self, row, column, cell));
        if (width > 0)
            self.widths[column] = (int)fp4_max(width, read_cell(&self, HEADINGS, column, cell));
    }
    for (int64_t row = HEADINGS; row < row_count; row++) print_row(&self, row);
    free(self.widths);
}
