import pytest


@pytest.fixture
def build(rocmbuild, tmp_path):
    """build(project, ...) runs `rocmbuild wheel`, for gfx942 unless told otherwise."""

    def run(root, *options, targets="gfx942", **keywords):
        return rocmbuild("wheel", root, "-w", tmp_path / "dist", "--targets", targets, *options, **keywords)

    return run
