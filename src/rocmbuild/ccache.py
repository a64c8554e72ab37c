"""How ccache is set up, both for rocmbuild's own compiles and for those that another build tool runs."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from rocmbuild.files import user_cache
from rocmbuild.settings import Settings, value_or
from rocmbuild.workspace import DEFAULT_CACHE_SIZE

# Both modes trust the last list of headers, and so miss a new one that comes earlier on the include path.
_NO_STALE_HITS = {"CCACHE_NODIRECT": "1", "CCACHE_NODEPEND": "1"}


def ccache_variables(settings: Settings, environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to `environment`. A cache that the user has set up for ccache itself keeps its place and size."""
    variables, chosen = dict(_NO_STALE_HITS), value_or(settings.cache, True)
    if isinstance(chosen, Path) or "CCACHE_DIR" not in environment:
        variables["CCACHE_DIR"] = str(chosen if isinstance(chosen, Path) else user_cache() / "ccache")
    if settings.cache_size or ("CCACHE_DIR" in variables and "CCACHE_MAXSIZE" not in environment):
        variables["CCACHE_MAXSIZE"] = f"{max(1, value_or(settings.cache_size, DEFAULT_CACHE_SIZE) // 1024)}Ki"
    return variables
