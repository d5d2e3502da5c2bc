"""The name under which a run knows the controller inside its FMU."""

from typing import Any


def controller(observation: Any, info: dict[str, Any], env: Any) -> Any:
    return env.unwrapped.own_action(info)
