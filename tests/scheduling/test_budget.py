from prefetchd.scheduling.budget import MIB, PRESSURE_LASTS, Budget, Evict, RefuseLoad


def budget_with(*sizes, room=1064 * MIB):
    budget = Budget(room)
    for worker, size in enumerate(sizes):
        budget.add(worker, 0)
        budget.began(worker)
        budget.read(worker, size * MIB)
    return budget


def batch(budget, worker, size, slots, copied=0):
    budget.began(worker)
    budget.read(worker, size * MIB, copied * MIB)
    return budget.ended(worker, slots)


def test_a_worker_may_grow_past_its_part_until_the_room_is_needed():
    budget = budget_with(0)
    replaced = [batch(budget, 0, size, slots=5) for size in range(60, 660, 60)]
    assert replaced == [False] * 9 + [True]


def test_copies_are_capped_in_a_roomy_budget_but_a_large_start_is_not():
    budget = budget_with(0, room=2**40)
    replaced = [batch(budget, 0, size, slots=1, copied=size) for size in (900, 1050, 1150)]
    assert replaced == [False, False, True]


def test_a_cache_is_not_given_up_for_fewer_copies():
    budget = budget_with(0, room=2**40)
    assert not batch(budget, 0, 10, slots=1)
    assert not batch(budget, 0, 900, slots=1, copied=250)


def test_idle_workers_go_before_busy_ones():
    budget = budget_with(900, 200)
    budget.ended(1, 2)
    assert (budget.relieve({}, 0), budget.relieve({}, 0)) == (Evict(1, alone=False), None)


def test_pressure_shrinks_the_pool_for_a_while():
    budget = budget_with(260, 260, 260, 300)
    assert budget.relieve({}, 0) == Evict(3, alone=False)
    assert (budget.slots(4, 1), budget.slots(4, PRESSURE_LASTS + 1)) == (3, 4)


def test_a_runaway_fails_only_when_alone_and_the_pool_recovers_at_once():
    budget = budget_with(1000, 20)
    assert budget.relieve({}, 0) == Evict(0, alone=False)
    assert budget.slots(4, 0) == 1
    budget.read(1, 1001 * MIB)
    assert budget.relieve({}, 0) == Evict(1, alone=True)
    assert budget.slots(4, 0) == 4


def test_the_largest_load_is_refused_when_no_worker_would_fit():
    budget = budget_with()
    budget.account(995 * MIB, 0, 0)
    assert budget.relieve({7: 100 * MIB, 8: 800 * MIB}, 0) == RefuseLoad(8)


def test_a_lane_is_not_replaced_for_what_it_copies_while_there_is_room():
    budget = Budget(2**40)
    for worker, lane in enumerate((False, True)):
        budget.add(worker, 0)
        budget.holds(worker, lane, can_restart=False)
        budget.ended(worker, 2)
        budget.read(worker, 500 * MIB, copied=500 * MIB)
    assert [budget.ended(worker, 2) for worker in range(2)] == [True, False]


def test_a_lane_keeps_its_state_while_a_pooled_worker_can_make_room():
    budget = budget_with(20, 20)
    budget.holds(0, lane=True, can_restart=True)
    for worker in range(2):
        budget.ended(worker, 2)
    assert not any(batch(budget, 0, size, slots=2) for size in range(100, 1000, 100))
    budget.began(1)
    budget.read(1, 400 * MIB)
    assert (budget.relieve({}, 0), budget.relieve({}, 0)) == (Evict(1, alone=False), None)


def test_the_ranks_margin_is_used_up_before_a_batch_fails():
    budget = budget_with(700, 600)
    budget.resize(1064 * MIB, overdraft=500 * MIB)
    assert (budget.relieve({}, 0), budget.relieve({}, 0)) == (Evict(0, alone=False), None)
    budget.read(1, 1499 * MIB)
    assert budget.relieve({}, 0) is None
    budget.read(1, 1501 * MIB)
    assert budget.relieve({}, 0) == Evict(1, alone=True)


def test_the_ranks_margin_is_used_up_before_a_lane_or_a_dataset_is_lost():
    budget = budget_with(200, 200)
    budget.resize(1064 * MIB, overdraft=500 * MIB)
    for worker in range(2):
        budget.holds(worker, lane=True, can_restart=True)
        budget.ended(worker, 2)
    budget.account(1050 * MIB, 0, 0)
    assert budget.relieve({7: 1000 * MIB}, 0) is None
    budget.read(0, 300 * MIB)
    assert budget.relieve({}, 0) == Evict(0, alone=False)


def test_a_lane_that_leaks_leaves_the_ranks_their_margin():
    budget = budget_with(200)
    budget.resize(1064 * MIB, overdraft=500 * MIB)
    budget.holds(0, lane=True, can_restart=True)
    budget.ended(0, 1)
    budget.read(0, 1001 * MIB)
    assert budget.relieve({}, 0) == Evict(0, alone=False)


def test_a_batch_that_idle_lanes_crowd_out_is_not_tried_for_ever():
    budget = budget_with(200, 250, 200, 400)
    for worker in range(3):
        budget.holds(worker, lane=True, can_restart=True)
        budget.ended(worker, 2)
    assert (budget.relieve({}, 0), budget.relieve({}, 0)) == (Evict(1, alone=False), None)
