/* The manual's tables follow the program's. Run from the project's root. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

#include "io/result/tables.h"
#include "runner/job/options.h"

static const char JOB_PAGE[] = "docs/job-file.md";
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
    fputs(option->choices ? ". |\n" : " |\n", out);
}

/* The first option whose scopes none before it has, from `option` on. */
static const fp4_option *next_scopes(const fp4_option *option)
{
    for (; option->name; option++) {
        const fp4_option *first = fp4_options;
        while (first->scopes != option->scopes) first++;
        if (first == option) break;
    }
    return option;
}

/* The page's tables of settings are one for each set of scopes, in the option table's order. */
static void put_page(FILE *out)
{
    static const char head[] = "| setting | default | meaning |\n|---|---|---|\n";
    const char *rest = page;
    for (const fp4_option *first = fp4_options; first->name; first = next_scopes(first + 1)) {
        const char *table = strstr(rest, head);
        cr_assert_not_null(table, "%s needs a table's head for `%s`", JOB_PAGE, first->name);
        fwrite(rest, 1, table + strlen(head) - rest, out);
        for (const fp4_option *option = first; option->name; option++)
            if (option->scopes == first->scopes) put_row(out, option);
        for (rest = table; *rest == '|';)
            rest += strcspn(rest, "\n") + (strchr(rest, '\n') != NULL);
    }
    cr_assert_null(strstr(rest, head), "%s has a table too many", JOB_PAGE);
    fputs(rest, out);
}

Test(manual, has_the_tables_that_the_options_make)
{
    static char made[sizeof page];
    read_page(JOB_PAGE);
    FILE *out = fmemopen(made, sizeof made, "w");
    put_page(out);
    fclose(out);
    if (getenv("FP4RUN_WRITE_MANUAL")) {
        out = fopen(JOB_PAGE, "w");
        cr_assert(out && fputs(made, out) >= 0 && fclose(out) == 0);
    } else {
        cr_expect(strcmp(page, made) == 0, "%s is behind; build the target `job-page`", JOB_PAGE);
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
