"""The families of failure. A family is the same in every layer, and says what kind of remedy can work."""

from __future__ import annotations

from typing import NamedTuple

from ukemi._diagnosis.model import Kind


class Family(NamedTuple):
    kind: Kind
    summary: str  # opens the root cause
    fixes: tuple[str, ...]
    action: str


_AGAIN = ("retry", "fallback")
_REQUEST = ("repair_request", "fallback")
_ANSWER = ("reprompt", "fallback")
_SMALLER = ("narrow", "fallback", "split")
_PERSON = ("escalate",)

# fmt: off
FAMILIES: dict[str, Family] = {
    "rate_limited": Family("transient", "A short-term rate limit was hit", _AGAIN,
        "Wait and try again; if it keeps happening, send fewer calls at once or ask for a higher limit."),
    "overloaded": Family("transient", "The service is overloaded or unavailable for now", _AGAIN,
        "Wait and try again, or use another service until this one recovers."),
    "server_error": Family("transient", "The service failed on its own side", _AGAIN,
        "Try again; if it lasts, check the service's status page or its logs."),
    "timeout": Family("transient", "No answer came in time", _AGAIN,
        "Try again; if the work is just slow, raise the timeout or make the work smaller."),
    "connection": Family("transient", "The connection failed", _AGAIN,
        "Try again; if it lasts, check the address, the network and that the service is running."),
    "stream_interrupted": Family("transient", "The answer broke off midway", _AGAIN,
        "Discard the partial answer and try again; if it recurs, look for a proxy that cuts long responses."),
    "busy": Family("transient", "What was needed is locked or not ready yet", ("retry",),
        "Wait for the other work or the start-up to finish, then try again."),
    "empty_output": Family("transient", "The answer was empty", _AGAIN,
        "Ask again; if it stays empty, use another model or service."),
    "bad_parameter": Family("fixable", "A request parameter was rejected", _REQUEST,
        "Correct or remove the parameter that the error names."),
    "bad_history": Family("fixable", "The message history is malformed", _REQUEST,
        "Mend the history: keep the turns in order, and each tool call with its result."),
    "invalid_output": Family("fixable", "The output does not have the required form", _ANSWER,
        "Ask again with the exact fault and the required format, or use a stronger model."),
    "truncated_output": Family("fixable", "The output was cut off at its cap", ("raise_output_cap", "reprompt"),
        "Raise the output cap, or ask for a shorter answer."),
    "unknown_tool": Family("fixable", "There is no such tool", ("reprompt",),
        "Call one of the tools on offer, or register the missing one."),
    "bad_arguments": Family("fixable", "The arguments were rejected", ("fix_input", "reprompt"),
        "Correct the arguments that the error names, and call again."),
    "not_found": Family("fixable", "What was named does not exist", ("fix_input",),
        "Check the name, path or id, or look it up first."),
    "session_expired": Family("fixable", "The session is gone", ("reconnect",),
        "Open a new session, then repeat the call."),
    "missing_dependency": Family("fixable", "A dependency is missing", ("install",),
        "Check the name of what is missing, add it to the project and install it."),
    "code_error": Family("fixable", "The code has an error", ("fix_code",),
        "Correct the code at the place that the error names."),
    "test_failed": Family("fixable", "A test failed", ("fix_code",),
        "Work out whether the test or the code is wrong, and correct that one."),
    "conflict": Family("fixable", "The change conflicts with the present state", ("refresh", "fix_input"),
        "Read the present state, resolve the conflict, and make the change again."),
    "partial_result": Family("fixable", "Only part of the work was done", ("use_partial",),
        "Use what there is, and fill the stated gap another way."),
    "empty_result": Family("fixable", "Nothing was found", ("widen_search",),
        "Search more widely, or with other words."),
    "context_overflow": Family("capability", "The input does not fit the context window", ("compact", *_SMALLER),
        "Shorten the conversation, or use a model with a larger window."),
    "request_too_large": Family("capability", "The request or its result is too large", ("compact", *_SMALLER),
        "Send or ask for less at a time, or use a service with a higher limit."),
    "unsupported_feature": Family("capability", "The target lacks a feature that the request needs", ("fallback",),
        "Use a model or service that has the feature."),
    "model_unavailable": Family("capability", "The model does not exist here or was retired", ("fallback",),
        "Check the model's name and that this account and endpoint serve it, or choose another."),
    "out_of_memory": Family("capability", "Memory ran out", _SMALLER,
        "Make the work smaller, or give it more memory."),
    "max_turns": Family("capability", "The agent ran out of turns", _SMALLER,
        "Give the agent a narrower brief, split the work, or allow more turns."),
    "loop": Family("capability", "The same steps keep repeating without progress", _SMALLER,
        "Change the approach or narrow the brief: the same call will give the same result."),
    "no_answer": Family("capability", "The agent reached no definite answer", _SMALLER,
        "Give the agent a narrower brief, split the work, or use a stronger agent."),
    "auth": Family("blocking", "The credentials are missing or were rejected", ("switch_credentials", "escalate"),
        "Supply a valid key or token, or sign in again."),
    "permission": Family("blocking", "Access was denied", _PERSON,
        "Grant the missing permission, or leave this operation out."),
    "quota": Family("blocking", "The credit or a long-term allowance is used up", ("switch_credentials", "escalate"),
        "Add credit, raise the limit, or wait until the allowance resets."),
    "policy": Family("blocking", "A safety policy or guardrail refused the content", _PERSON,
        "Have a person review the request; do not reword it or send it to another model."),
    "config": Family("blocking", "The set-up is wrong", _PERSON,
        "Correct the setting, certificate or installation that the error names."),
    "disk_full": Family("blocking", "The disk is full", _PERSON,
        "Free some disk space, or raise the storage limit."),
    "crash": Family("blocking", "The process died", ("restart", "escalate"),
        "Read the log of the process for the reason, then start it again."),
    "bug": Family("blocking", "The program has a bug", _PERSON,
        "Correct the program at the place that the traceback names."),
    "limit": Family("blocking", "One of your own limits ended the work", _PERSON,
        "Raise the limit, or make the work smaller."),
    "business_rule": Family("blocking", "A business rule forbids this", _PERSON,
        "Have a person resolve the stated problem: another attempt cannot work."),
    "needs_decision": Family("blocking", "A person has to decide", _PERSON,
        "Answer the question."),
    "outcome_unknown": Family("blocking", "A side effect may or may not have happened", ("reconcile", "escalate"),
        "Check with the service whether it happened, then settle it with `ukemi effects`."),
    "declared_retryable": Family("transient", "The code asked for another attempt", _AGAIN,
        "Try again, with the hint if there is one."),
    "custom": Family("unknown", "One of your own codes applies", ("retry", "escalate"),
        "Follow your own procedure for this code."),
    "unknown": Family("unknown", "The cause is not recognised", ("retry", "escalate"),
        "Read the error; if it recurs, add a rule for it to ukemi.toml."),
}
# fmt: on

# What stands for each kind where a user's own code names no family.
FIXES_BY_KIND: dict[Kind, tuple[str, ...]] = {
    "transient": _AGAIN,
    "fixable": ("fix_input", "reprompt"),
    "capability": _SMALLER,
    "blocking": _PERSON,
    "unknown": FAMILIES["unknown"].fixes,
}
