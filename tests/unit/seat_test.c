#include <criterion/criterion.h>
#include <stdio.h>

#include "runner/run/seat.h"

enum { RANKS = 8 };

static fp4_seat seats[RANKS];

static void seat_ranks(int hosts, int cpus, int step)
{
    for (int rank = 0; rank < RANKS; rank++) {
        snprintf(seats[rank].host, sizeof seats[rank].host, "node%d", rank % hosts);
        for (int cpu = 0; cpu < cpus; cpu++) CPU_SET(rank * step + cpu, &seats[rank].cpus);
    }
}

Test(seats, ranks_that_see_every_gpu_take_them_in_turn_on_each_host)
{
    seat_ranks(2, 16, 0);
    for (int rank = 0; rank < RANKS; rank++) {
        cr_expect_eq(fp4_seat_device(seats, rank, 4), rank / 2);
        cr_expect_eq(fp4_seat_device(seats, rank, 2), rank / 2 % 2);
        cr_expect_eq(fp4_seat_threads(seats, RANKS, rank), 4);
    }
}

Test(seats, a_rank_that_was_given_its_own_keeps_them)
{
    seat_ranks(1, 3, 3);
    for (int rank = 0; rank < RANKS; rank++) seats[rank].visible = rank;
    for (int rank = 0; rank < RANKS; rank++) {
        cr_expect_eq(fp4_seat_device(seats, rank, 2), 0);
        cr_expect_eq(fp4_seat_threads(seats, RANKS, rank), 3);
    }
}

Test(seats, a_crowded_rank_still_has_a_thread)
{
    seat_ranks(1, 2, 0);
    cr_expect_eq(fp4_seat_threads(seats, RANKS, 5), 1);
}
