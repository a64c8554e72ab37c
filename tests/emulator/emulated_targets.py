"""The targets that the tests run on. `./dev test` takes one of each wave size, and `./dev test-all` all of them."""

import pytest


def long(*targets):
    return [pytest.param(target, marks=pytest.mark.long) for target in targets]


TARGETS = ["gfx942", "gfx1100", *long("gfx906", "gfx908", "gfx90a", "gfx950", "gfx1030", "gfx1151", "gfx1201")]
