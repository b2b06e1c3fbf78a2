/* The manual's tables follow the program's. Run from the project's root. */
#include <criterion/criterion.h>
#include <stdio.h>

#include "io/tables.h"
#include "runner/job/options.h"

static char page[1 << 16];

static void read_page(const char *path)
{
    FILE *file = fopen(path, "r");
    cr_assert_not_null(file, "%s", path);
    cr_assert_gt(fread(page, 1, sizeof page - 1, file), 0);
    fclose(file);
}

static void put_row(FILE *out, const fp4_option *option)
{
    fprintf(out, "| `%s` | ", option->name);
    if (option->initial) fprintf(out, "`%s`", option->initial);
    fprintf(out, "%s | %s", option->required ? "required" : "", option->help);
    for (int i = 0; option->choices && option->choices[i]; i++)
        fprintf(out, "%s`\"%s\"`", i ? ", " : " Choices: ", option->choices[i]);
    fputs(option->choices ? ". |" : " |", out);
}

Test(manual, lists_every_setting_as_the_table_has_it)
{
    read_page("docs/job-file.md");
    for (const fp4_option *option = fp4_options; option->name; option++) {
        char row[512] = "";
        FILE *out = fmemopen(row, sizeof row, "w");
        put_row(out, option);
        fclose(out);
        cr_expect_not_null(strstr(page, row), "docs/job-file.md lacks:\n%s", row);
    }
}

Test(manual, explains_every_field_of_a_row)
{
    read_page("docs/result-file.md");
    for (int i = 0; i < fp4_results_table.count; i++) {
        char name[64];
        snprintf(name, sizeof name, "`%s`", fp4_results_table.fields[i].name);
        cr_expect_not_null(strstr(page, name), "docs/result-file.md lacks %s", name);
    }
}
