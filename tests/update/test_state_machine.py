"""Any mix of writes, crashes, retrains and rollbacks leaves the plain merge of the events."""

import secrets

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from stream_lfm.retrain.run import retrain, rollback
from tests.support.direct import Direct, delete, delete_item, forget, rate
from tests.support.plain_merge import plain_merge

users, items = st.sampled_from(["a", "b", "c", "d"]), st.sampled_from(["w", "x", "y", "z"])


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_the_store_is_the_merge_of_its_events(settings, feedback):
    implicit = feedback == "implicit"

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.direct = Direct(
                settings, namespace=secrets.token_hex(6), feedback=feedback, shards=2, iterations=2
            )
            self.events = []
            self.now = 20

        def teardown(self):
            self.direct.store.close()

        def send(self, events, crash=False):
            self.events += events
            self.now += 1
            if crash:
                self.direct.write_and_die(events)
                self.direct.updater.recover()
            else:
                self.direct.ingest(*events)

        @rule(
            batch=st.lists(st.tuples(users, items, st.integers(1, 5), st.integers(0, 6)), min_size=1),
            crash=st.booleans(),
        )
        def ingest(self, batch, crash):
            self.send([rate(user, item, stars, self.now - late) for user, item, stars, late in batch], crash)

        @rule(user=users, item=items, late=st.integers(0, 6))
        def delete(self, user, item, late):
            self.send([delete(user, item, self.now - late)])

        @rule(user=users, late=st.integers(0, 6), crash=st.booleans())
        def forget(self, user, late, crash):
            self.send([forget(user, self.now - late)], crash)

        @rule(item=items, late=st.integers(0, 6), crash=st.booleans())
        def delete_item(self, item, late, crash):
            self.send([delete_item(item, self.now - late)], crash)

        @precondition(lambda self: plain_merge(self.events, implicit))
        @rule(factors=st.sampled_from([None, 2, 17]))
        def retrain(self, factors):
            made = retrain(self.direct.store, type(settings)(factors=factors, iterations=2))
            assert self.direct.store.generations.pointers().live == made.id

        @precondition(lambda self: self.direct.store.generations.pointers().previous)
        @rule()
        def rollback(self):
            previous = self.direct.store.generations.pointers().previous
            assert rollback(self.direct.store).id == previous

        @invariant()
        def is_sound(self):
            self.direct.assert_sound(plain_merge(self.events, implicit))

    options = hypothesis.settings(
        max_examples=20,
        stateful_step_count=20,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=options)
