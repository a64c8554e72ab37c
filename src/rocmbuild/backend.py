"""The PEP 517 and PEP 660 hooks: `build-backend = "rocmbuild.backend"`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from rocmbuild import build
from rocmbuild.errors import say_warnings, user_facing
from rocmbuild.settings import Request

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

_ConfigSettings = Mapping[str, str | list[str]] | None


def _request(config_settings: _ConfigSettings) -> Request:
    request = Request(config_settings=config_settings or {})
    say_warnings(request.near_misses())
    return request


@user_facing()
def get_requires_for_build_wheel(config_settings: _ConfigSettings = None) -> list[str]:
    return build.build_requirements(Path.cwd(), _request(config_settings))


@user_facing()
def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: _ConfigSettings = None) -> str:
    return build.prepare_metadata(Path.cwd(), Path(metadata_directory), _request(config_settings)).name


@user_facing()
def build_wheel(
    wheel_directory: str, config_settings: _ConfigSettings = None, metadata_directory: str | None = None
) -> str:
    return build.build_wheel(Path.cwd(), Path(wheel_directory), _request(config_settings)).name


@user_facing()
def build_editable(
    wheel_directory: str, config_settings: _ConfigSettings = None, metadata_directory: str | None = None
) -> str:
    return build.build_wheel(Path.cwd(), Path(wheel_directory), _request(config_settings), editable=True).name


@user_facing()
def build_sdist(sdist_directory: str, config_settings: _ConfigSettings = None) -> str:
    return build.build_sdist(Path.cwd(), Path(sdist_directory), _request(config_settings)).name


get_requires_for_build_sdist = get_requires_for_build_wheel
get_requires_for_build_editable = get_requires_for_build_wheel
prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel
