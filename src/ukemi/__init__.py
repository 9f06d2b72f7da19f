"""Error recovery for LLM agents: diagnose the failure, try the cheapest thing that can help, report the truth."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ukemi import errors as errors
    from ukemi import testing as testing
    from ukemi._calls.agent.recover import recover as recover
    from ukemi._calls.configure import configure as configure
    from ukemi._calls.diagnose import diagnose as diagnose
    from ukemi._calls.explain import explain as explain
    from ukemi._calls.model.target import Target as Target
    from ukemi._calls.scope import Attempt as Attempt
    from ukemi._calls.scope import Scope as Scope
    from ukemi._calls.scope import current as current
    from ukemi._calls.scope import scope as scope
    from ukemi._calls.sdk.wrap import wrap as wrap
    from ukemi._calls.tools.decorator import tool as tool
    from ukemi._calls.tools.feedback import ToolResult as ToolResult
    from ukemi._calls.tools.toolbox import Toolbox as Toolbox
    from ukemi._cascade.events import Event as Event
    from ukemi._cascade.partial import Partial as Partial
    from ukemi._cascade.policy import Policy as Policy
    from ukemi._cascade.report import Report as Report
    from ukemi._cascade.report import ReportEntry as ReportEntry
    from ukemi._diagnosis.model import Diagnosis as Diagnosis
    from ukemi._tasks.decorator import task as task
    from ukemi._tasks.inside import ask as ask
    from ukemi._tasks.inside import step as step
    from ukemi._tasks.outcome import Outcome as Outcome

# Each name is imported on first use, so that a program pays only for the parts that it runs.
_HOMES = {
    "Attempt": "_calls.scope",
    "Diagnosis": "_diagnosis.model",
    "Event": "_cascade.events",
    "Outcome": "_tasks.outcome",
    "Partial": "_cascade.partial",
    "Policy": "_cascade.policy",
    "Report": "_cascade.report",
    "ReportEntry": "_cascade.report",
    "Scope": "_calls.scope",
    "Target": "_calls.model.target",
    "ToolResult": "_calls.tools.feedback",
    "Toolbox": "_calls.tools.toolbox",
    "ask": "_tasks.inside",
    "configure": "_calls.configure",
    "current": "_calls.scope",
    "diagnose": "_calls.diagnose",
    "explain": "_calls.explain",
    "recover": "_calls.agent.recover",
    "scope": "_calls.scope",
    "step": "_tasks.inside",
    "task": "_tasks.decorator",
    "tool": "_calls.tools.decorator",
    "wrap": "_calls.sdk.wrap",
}
_MODULES = ("errors", "integrations", "testing")

if not TYPE_CHECKING:
    __all__ = [*_HOMES, "errors"]

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'ukemi' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*_HOMES, *_MODULES]
