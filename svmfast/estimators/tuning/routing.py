"""The metadata that a search's scorers and splitter request.

A mapping of requests goes from the consumer's parameter to the name of the search's argument.
"""

from typing import Any

from sklearn.utils.metadata_routing import get_routing_for_object


def get_scorer_requests(metric: Any) -> dict[str, str]:
    """Return a metric's requests, which include `sample_weight` unless the metric declines it."""
    return _get_requests(metric, "score", {"sample_weight": True})


def get_splitter_requests(cv: Any) -> dict[str, str]:
    """Return a splitter's requests. An int or an iterable of splits has none."""
    return _get_requests(cv, "split", {})


def select_arguments(requests: dict[str, str], metadata: dict[str, Any]) -> dict[str, Any]:
    """Return a consumer's keyword arguments: the requested values that are not None."""
    return {
        name: metadata[alias] for name, alias in requests.items() if metadata.get(alias) is not None
    }


def _get_requests(consumer: Any, method: str, defaults: dict[str, Any]) -> dict[str, str]:
    declared: dict[str, Any] = {}
    if hasattr(consumer, "get_metadata_routing"):
        declared = getattr(getattr(get_routing_for_object(consumer), method, None), "requests", {})
    requests = defaults | {name: alias for name, alias in declared.items() if alias is not None}
    return {name: name if alias is True else alias for name, alias in requests.items() if alias}
