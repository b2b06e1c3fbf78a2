#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runner/ranks/placement.h"

enum { RANKS = 8 };

static fp4_placement placements[RANKS];

static void place_ranks(int hosts, int cpus, int step, int gpus)
{
    for (int rank = 0; rank < RANKS; rank++) {
        snprintf(placements[rank].host, sizeof placements[rank].host, "node%d", rank % hosts);
        placements[rank].gpu_count = gpus;
        for (int gpu = 0; gpu < gpus; gpu++) placements[rank].gpus[gpu] = gpu;
        for (int cpu = 0; cpu < cpus; cpu++) CPU_SET(rank * step + cpu, &placements[rank].cpus);
    }
}

Test(placements, ranks_that_see_every_gpu_take_them_in_turn_on_each_host)
{
    for (int gpus = 2; gpus <= 4; gpus += 2) {
        place_ranks(2, 16, 0, gpus);
        for (int rank = 0; rank < RANKS; rank++) {
            cr_expect_eq(fp4_placement_device(placements, RANKS, rank), rank / 2 % gpus);
            cr_expect_eq(fp4_placement_threads(placements, RANKS, rank), 4);
        }
    }
}

Test(placements, a_rank_that_was_given_its_own_keeps_them)
{
    place_ranks(1, 3, 3, 1);
    for (int rank = 0; rank < RANKS; rank++) placements[rank].gpus[0] = rank;
    for (int rank = 0; rank < RANKS; rank++) {
        cr_expect_eq(fp4_placement_device(placements, RANKS, rank), 0);
        cr_expect_eq(fp4_placement_threads(placements, RANKS, rank), 3);
    }
}

/* Rank r sees GPUs r + 1 and r, but the last sees only its own, so all must take their second. */
Test(placements, ranks_make_way_where_what_they_see_overlaps)
{
    place_ranks(1, 1, 1, 2);
    for (int rank = 0; rank < RANKS; rank++)
        placements[rank].gpus[0] = rank + 1, placements[rank].gpus[1] = rank;
    placements[RANKS - 1].gpus[0] = RANKS - 1;
    placements[RANKS - 1].gpu_count = 1;
    for (int rank = 0; rank < RANKS; rank++)
        cr_expect_eq(placements[rank].gpus[fp4_placement_device(placements, RANKS, rank)],
                     (uint64_t)rank);
}

Test(placements, a_crowded_rank_still_has_a_thread)
{
    place_ranks(1, 2, 0, 1);
    cr_expect_eq(fp4_placement_threads(placements, RANKS, 5), 1);
}

Test(placements, threads_keep_to_the_cpus_near_their_device)
{
    fp4_placement placement = fp4_own_placement(NULL, 0);
    if (access("/sys/bus/pci/devices", F_OK) != 0) cr_skip_test("no PCI bus");
    char folder[] = "/tmp/fp4run-XXXXXX", list[64], pci[64];
    cr_assert_not_null(mkdtemp(folder));
    snprintf(list, sizeof list, "%s/local_cpulist", folder);
    snprintf(pci, sizeof pci, "../../../..%s", folder);
    const int near = sched_getcpu();
    for (int found = 0; found < 2; found++) {
        FILE *file = fopen(list, "w");
        fprintf(file, "1000-1010,%d\n", found ? near : 1020);
        fclose(file);
        cr_expect_eq(fp4_bind_near_gpu(&placement, pci), found);
    }
    remove(list);
    remove(folder);
    placement = fp4_own_placement(NULL, 0);
    cr_expect(CPU_COUNT(&placement.cpus) == 1 && CPU_ISSET(near, &placement.cpus));
}
