"""Set-up steps run once, resume, and wait for each other."""

import threading
import time

import pytest

from devtools.console import DevError
from devtools.steps import Step, complete


def recording(name, folder, log, inputs="1"):
    return Step(f"download {name}", folder / name / "done", inputs, lambda: log.append(name))


def test_everything_is_announced_before_the_first_step_and_a_repeat_is_silent(tmp_path, capsys):
    said = []
    first = Step("download a", tmp_path / "a", "", lambda: said.append(capsys.readouterr().err))
    steps = [first, recording("b", tmp_path, said)]
    complete(steps, tmp_path)
    assert "download b" in said[0] and str(tmp_path) in said[0]
    capsys.readouterr()
    complete(steps, tmp_path)
    assert len(said) == 2
    assert capsys.readouterr() == ("", "")


def test_only_a_step_whose_inputs_changed_runs_again(tmp_path):
    log = []
    for inputs in ("1", "2"):
        complete([recording("a", tmp_path, log), recording("b", tmp_path, log, inputs)], tmp_path)
    assert log == ["a", "b", "b"]


@pytest.mark.parametrize("interruption", [KeyboardInterrupt(), DevError("no network")])
def test_an_interrupted_set_up_resumes_at_the_broken_step(tmp_path, interruption):
    def interrupt():
        raise interruption

    log = []
    steps = [recording(name, tmp_path, log) for name in "ab"]
    complete(steps, tmp_path)
    with pytest.raises(type(interruption)):
        complete([steps[0], Step("update b", steps[1].stamp, "2", interrupt)], tmp_path)
    complete(steps, tmp_path)  # the old inputs again, but the broken update may have spoilt their result
    assert log == ["a", "b", "b"]


def test_a_step_that_wipes_a_later_one_has_it_redone(tmp_path):
    log = []
    later = recording("later", tmp_path, log)
    complete([later], tmp_path)
    complete([Step("wipe", tmp_path / "wiped", "", later.stamp.unlink), later], tmp_path)
    assert log == ["later", "later"]


def test_two_runs_at_once_do_the_work_once(tmp_path):
    log = []
    step = Step("slow", tmp_path / "done", "", lambda: (time.sleep(0.2), log.append("ran")))
    threads = [threading.Thread(target=complete, args=([step], tmp_path)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert log == ["ran"]
