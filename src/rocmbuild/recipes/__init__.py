"""Recipes: what one package needs beyond the general path, as data. The user's come before the built-in ones."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocmbuild.identity import Identity, version_in_file
from rocmbuild.machine import Machine
from rocmbuild.recipes.format import Recipe, read_recipes
from rocmbuild.settings import Settings

__all__ = ["BUILT_IN", "Recipe", "find_recipe"]

BUILT_IN = Path(__file__).with_name("builtin")


def find_recipe(root: Path, identity: Identity, settings: Settings, machine: Machine) -> Recipe:
    """The first recipe for this release on this machine. With none, an empty one, which changes nothing."""
    hip = Version(".".join(map(str, machine.rocm.hip_version))) if machine.rocm else None

    def matches(recipe: Recipe) -> bool:
        return (
            recipe.name == canonicalize_name(identity.name)
            and _within(recipe.versions, identity.version or version_in_file(root / recipe.version_file))
            and _within(recipe.hip_versions, hip)
            and all(machine.environment.get(variable) == value for variable, value in recipe.when.items())
        )

    places = [settings.recipes.value, BUILT_IN] if settings.recipes else [BUILT_IN]
    recipes = [recipe for place in places for file in _files(place) for recipe in read_recipes(file)]
    return next(filter(matches, recipes), Recipe(name=""))


def _within(versions: str, version: Version | None) -> bool:
    return not versions or (version is not None and SpecifierSet(versions).contains(version, prereleases=True))


def _files(place: Path) -> Iterator[Path]:
    yield from sorted(place.glob("*.toml")) if place.is_dir() else [place]
