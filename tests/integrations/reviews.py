from ukemi._reviews.store import list_reviews
from ukemi._tasks.decisions import decide_review


def the_review(journal):
    (review,) = list_reviews(journal)
    return review


def answer(journal, text):
    decide_review(journal, the_review(journal).id, "answer", by="a tester", text=text)
