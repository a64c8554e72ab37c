"""The forecast of a build, on a clock that the test sets."""

from types import SimpleNamespace

import pytest

from rocmbuild.compile.job import Job, Stage
from rocmbuild.compile.progress import Forecast


def cut_build(folder, parsing, size, generating):
    """The jobs for nine files that are cut in six, in the order that ninja runs them, each with its real seconds."""
    sources, cuts, parts = [], [], []
    for name in "abcdefghi":
        pieces = tuple(f"{name}{index}.bc" for index in range(6))
        sources.append((Job(Stage.OPTIMISE, name, "", (f"{name}.bc",), (name,), cost=10), parsing))
        cuts.append((Job(Stage.PARTITION, name, "", pieces, (f"{name}.bc",), cost=0.3), 0.5))
        (folder / f"{name}.bc").write_bytes(bytes(size))
        for piece in pieces:
            parts.append((Job(Stage.PART, name, "", (f"{piece}.o",), (piece,), cost=2.7), generating / 6))
            (folder / piece).write_bytes(bytes(size // 6))
    return sources + cuts + parts


@pytest.mark.parametrize(
    ("parsing", "size", "generating"),
    [(24, 3_200_000, 40), (1.4, 300_000, 2.8)],
    ids=["slower than its sources suggest", "faster"],
)
def test_the_percentage_never_falls_and_the_time_left_is_about_right(tmp_path, parsing, size, generating):
    jobs, parallel = cut_build(tmp_path, parsing, size, generating), 2
    forecast = Forecast(SimpleNamespace(absolute=tmp_path.joinpath), [job for job, _ in jobs], {}, parallel)
    total, now, shown = sum(seconds for _, seconds in jobs) / parallel, 0, []
    for job, seconds in jobs:
        shown.append(forecast.at(now + seconds / parallel / 2)[0])
        now += seconds / parallel
        forecast.finished(job, now)
        percent, left = forecast.at(now)
        shown.append(percent)
        if 0.35 < now / total < 0.95:
            assert 0.5 < left / (total - now) < 2
    assert shown == sorted(shown)
    assert shown[0] < 10 and shown[-2] < 100 and shown[-1] == 100
