"""The policy in force. Later wins: defaults, ukemi.toml, the workspace's saved policy, the task type, code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ukemi import _settings
from ukemi._calls.frames import Bounds

if TYPE_CHECKING:  # imported on the first call instead, so that decorating does not load pydantic
    from ukemi._cascade.policy import Policy

_MOST_CACHED = 4096

configured: Policy | None = None  # from `configure(policy=)`
_saved: Mapping[str, Policy] = {}
# By workspace and the identity of the policy in code, which each value keeps alive.
_cache: dict[tuple[str, int], tuple[Policy, bool, Policy | None]] = {}


def in_force(bounds: Bounds, in_code: Policy | None) -> Policy:
    if bounds.task is None or bounds.policy is None:
        return (_cache.get((bounds.workspace, id(in_code))) or _resolve(bounds.workspace, in_code))[0]
    return _with_code(bounds.policy, in_code, _saved.get(bounds.workspace), bounds.task.type)


def limits_attempts(bounds: Bounds, in_code: Policy | None) -> bool:
    """Whether the policy in force sets a limit that even a healthy first attempt has to watch."""
    if bounds.policy is None:
        return (_cache.get((bounds.workspace, id(in_code))) or _resolve(bounds.workspace, in_code))[1]
    return _limits_attempts(in_force(bounds, in_code))


def layers(saved: Policy | None, task_type: str | None, in_code: Policy | None) -> dict[str, Policy | None]:
    """Each source by name, the weakest first."""
    from ukemi._cascade.policy import Policy, layered

    general = {"ukemi.toml": _settings.settings().policy, "configure()": configured, "workspace": saved}
    overrides = layered(Policy(), *general.values()).task_types
    return general | {"task type": overrides.get(task_type or ""), "code": in_code}


def combine(saved: Policy | None, task_type: str | None, in_code: Policy | None) -> Policy:
    from ukemi._cascade.policy import Policy, layered

    return _with_code(layered(Policy(), *layers(saved, task_type, None).values()), in_code, saved, task_type)


def follow(saved: Mapping[str, Policy]) -> None:
    """Take these as the workspaces' saved policies from now on."""
    global _saved
    _saved = saved
    _cache.clear()


def _resolve(workspace: str, in_code: Policy | None) -> tuple[Policy, bool, Policy | None]:
    from ukemi._calls import follower

    follower.start()
    if len(_cache) >= _MOST_CACHED:
        _cache.clear()
    saved = _saved
    policy = combine(saved.get(workspace), None, in_code)
    found = _cache[workspace, id(in_code)] = (policy, _limits_attempts(policy), in_code)
    if saved is not _saved:  # replaced meanwhile
        _cache.clear()
    return found


def _with_code(policy: Policy, in_code: Policy | None, saved: Policy | None, task_type: str | None) -> Policy:
    if in_code is None:
        return policy
    from ukemi._cascade.policy import capped, layered

    asked = layered(policy, in_code, in_code.task_types.get(task_type or ""))
    return capped(asked, saved and layered(saved, saved.task_types.get(task_type or "")))


def _limits_attempts(policy: Policy) -> bool:
    return bool(policy.deadline or policy.tokens or policy.max_turns or "errors_in_a_row" in policy.model_fields_set)
