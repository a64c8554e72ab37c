"""Recipes: what one package needs beyond the general path, as data. The user's come before the built-in ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from rocmbuild.identity import Identity
from rocmbuild.recipes.format import Recipe, read_recipes
from rocmbuild.settings import Settings

__all__ = ["BUILT_IN", "Recipe", "find_recipe"]

BUILT_IN = Path(__file__).with_name("builtin")


def find_recipe(identity: Identity, settings: Settings, environment: Mapping[str, str]) -> Recipe:
    """The first recipe for this release. With none, an empty one, which changes nothing."""
    places = [settings.recipes.value, BUILT_IN] if settings.recipes else [BUILT_IN]
    recipes = [recipe for place in places for file in _files(place) for recipe in read_recipes(file)]
    matching = (recipe for recipe in recipes if recipe.matches(identity.name, identity.version, environment))
    return next(matching, Recipe(name=""))


def _files(place: Path) -> Iterator[Path]:
    yield from sorted(place.glob("*.toml")) if place.is_dir() else [place]
