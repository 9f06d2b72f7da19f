import pytest

import ukemi
from tests.console.support import asks, stopped
from ukemi._journal.history import find_events
from ukemi._journal.tables.events import events
from ukemi._reviews import people
from ukemi._reviews.assignment import assignees, reassign
from ukemi._tasks.decisions import decide_review


class Team:
    def __init__(self, journal):
        self.journal = journal
        for name, role in {"ana": "reviewer", "ben": "reviewer", "olga": "operator", "owen": "owner"}.items():
            people.add_member(journal, name, "default", role, by="a test")

    def duty(self, on, *names):
        for name in names:
            people.set_duty(self.journal, name, "default", on, by=name)

    def who_has(self, *review_ids):
        reassign(self.journal)
        with self.journal.read() as connection:
            found = assignees(connection, review_ids)
        return [found.get(review_id) or "the owners" for review_id in review_ids]


@pytest.fixture
def team(journal, journal_location, clock):
    ukemi.configure(journal=journal_location)
    return Team(journal)


def review(workspace="default"):
    return stopped(asks, workspace).review_id


def test_a_review_goes_to_the_least_busy_on_duty_in_its_workspace(team):
    team.duty(True, "ana")
    first, second = review(), review()
    team.duty(True, "ben")
    assert team.who_has(first, second, review(), review(), review("other")) == [
        "ana",
        "ana",
        "ben",
        "ben",
        "the owners",
    ]
    for done in (first, second):
        decide_review(team.journal, done, "skip", by="ben")
    assert team.who_has(review(), review(), review()) == ["ana", "ana", "ben"]


def test_those_who_are_equally_idle_take_turns(team):
    team.duty(True, "ana", "ben")
    turns = []
    for _ in range(4):
        turns += team.who_has(new := review())
        decide_review(team.journal, new, "skip", by="owen")
    assert turns == ["ana", "ben", "ana", "ben"]


def test_an_unanswered_review_moves_on_and_ends_with_the_owners(team, clock, toml):
    toml("[console]\nreassign_after = 3600")
    team.duty(True, "ana", "ben")
    waiting, had = review(), []
    for seconds in (3000, 601, 3000, 601, 99_999):
        clock.advance(seconds)
        had += team.who_has(waiting)
    assert had == ["ana", "ben", "ben", "the owners", "the owners"]
    with team.journal.read() as connection:
        told = find_events(connection, events.c.name == "review_reassigned")
    assert [(event.data["was"], event.data["to"], event.data["reason"]) for event in told] == [
        ("ana", "ben", "unanswered"),
        ("ben", None, "unanswered"),
    ]


def test_reviews_follow_people_on_and_off_duty(team):
    waiting = [review() for _ in range(4)]
    assert team.who_has(*waiting) == ["the owners"] * 4
    team.duty(True, "ana", "ben")
    assert sorted(team.who_has(*waiting)) == ["ana", "ana", "ben", "ben"]
    team.duty(False, "ana")
    assert team.who_has(*waiting) == ["ben"] * 4
    team.duty(True, "ana")
    people.remove_member(team.journal, "ben", "default", by="owen")
    assert team.who_has(*waiting) == ["ana"] * 4
    people.change_role(team.journal, "ana", "default", "operator", by="owen")
    assert team.who_has(*waiting) == ["the owners"] * 4
    with pytest.raises(people.BadMember, match="operator"):
        team.duty(True, "olga")
