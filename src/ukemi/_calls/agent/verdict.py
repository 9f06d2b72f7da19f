"""Whether what a dispatch ended with counts as an answer."""

from __future__ import annotations

import inspect
import re
from subprocess import CalledProcessError
from typing import Any

from ukemi._calls.agent.recipe import Recipe
from ukemi._calls.control_flow import is_control_flow
from ukemi._calls.diagnose import diagnose
from ukemi._calls.frames import Frame
from ukemi._calls.work import Failure
from ukemi._cascade.partial import Partial
from ukemi._cascade.steps import Call, Steps
from ukemi._diagnosis.catalogue import known, known_cause
from ukemi._diagnosis.redact import redact
from ukemi._wire.answers import declines
from ukemi.errors import AgentTickError, CheckFailed

_REFUSED = "The agent refused the request."
_NO_ANSWER = r"no (?:definite|definitive|conclusive) answer|too complex"
_SAYS_NO_ANSWER = re.compile(_NO_ANSWER, re.IGNORECASE)
_IS_NO_ANSWER = re.compile(rf"\W*(?:{_NO_ANSWER})(?: (?:was |could be )?(?:found|reached))?\W*", re.IGNORECASE)


def of_value(recipe: Recipe, frame: Frame, value: Any, *, checked: bool = True) -> Steps[Failure | None]:
    if isinstance(value, Partial):  # it claims no success, so there is nothing to check
        return None
    if checked and recipe.check is not None:
        return (yield from _checked(recipe, frame, value))
    if frame.ended is not None:  # the agent swallowed the limit that ended it
        return Failure(frame.ended)
    if recipe.brief is None:
        return None
    if isinstance(value, str) and len(value) < 100 and _IS_NO_ANSWER.fullmatch(value):
        return _rejected(value.strip(), value)
    if (isinstance(value, str) and not value.strip()) or (value is None and _promises_a_value(recipe)):
        fault = f"{recipe.name} ended with no final answer"
        return Failure(CheckFailed(fault, value=value), known("AGENT.PROCESS.NO_FINAL_ANSWER", f"{fault}."))
    return None


def of_error(recipe: Recipe, frame: Frame, error: BaseException) -> Failure:
    if frame.ended is not None:  # whatever the agent's framework has turned that limit into
        return Failure(error, diagnose(frame.ended))
    if recipe.brief is not None and isinstance(error, CalledProcessError):
        why = f"The agent's process exited with status {error.returncode} and no final answer."
        return Failure(error, known("AGENT.PROCESS.NO_FINAL_ANSWER", f"{why} {diagnose(error).root_cause}"))
    return Failure(error)


def _checked(recipe: Recipe, frame: Frame, value: Any) -> Steps[Failure | None]:
    check = recipe.check
    assert check is not None
    try:
        verdict = yield Call(lambda: check(value))
        if inspect.iscoroutine(verdict):  # it would pass any answer
            verdict.close()
            raise TypeError(f"the check of {recipe.name} returns a coroutine, so {recipe.name} has to be async too")
    except (ValueError, AssertionError) as error:  # how validators reject
        verdict = str(error) or False
    except Exception as error:
        if is_control_flow(error) or isinstance(error, AgentTickError):
            raise
        return Failure(error, unsafe="the check itself failed, and running the function again would not mend that")
    if verdict is None or (verdict and not isinstance(verdict, str)):
        return None
    if frame.ended is not None:
        return Failure(frame.ended)
    if isinstance(value, str) and declines(value):
        return Failure(CheckFailed(_REFUSED, value=value), known_cause("model", "policy", _REFUSED))
    name = getattr(check, "__name__", "<lambda>")
    return _rejected(verdict or "the answer did not pass " + ("its check" if name == "<lambda>" else name), value)


def _rejected(fault: str, value: object) -> Failure:
    code = "AGENT.OUTPUT.NO_ANSWER" if _SAYS_NO_ANSWER.search(fault) else "AGENT.OUTPUT.CHECK_FAILED"
    fault = redact(fault)
    return Failure(CheckFailed(fault, value=value), known(code, f"The answer was rejected: {fault.rstrip('.')}."))


def _promises_a_value(recipe: Recipe) -> bool:
    annotation = inspect.signature(recipe.function).return_annotation
    return annotation is not inspect.Signature.empty and not re.search(r"None|Optional|Any|object", str(annotation))
