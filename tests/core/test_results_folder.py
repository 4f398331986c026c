import json
import subprocess
import sys

import pytest

from rainmap.core.errors import RainmapError
from rainmap.core.folders import ResultsFolder

# Forks a run for each step that changes the disk, kills it there, and then runs it again.
KILLS = """
import itertools, os, sys
from pathlib import Path
from rainmap.core.folders import ResultsFolder

def run(folder, text, names, overwrite):
    with ResultsFolder(folder, "r.json", "p.html", ["maps/*"], overwrite).writing({}) as staging:
        (staging / "maps").mkdir()
        for name in ("p.html", *names):
            (staging / name).write_text(text)

def held(folder):
    return {p.relative_to(folder).as_posix() for p in folder.rglob("*")}

overwrite = sys.argv[2] == "True"
for last in itertools.count():
    folder = Path(sys.argv[1], str(last))
    if overwrite:
        run(folder, "old", ["maps/a", "maps/b"], False)
    if not (child := os.fork()):
        steps = itertools.count()
        changes = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
        sys.addaudithook(lambda e, _: e in changes and next(steps) == last and os._exit(9))
        run(folder, "new", ["maps/b", "maps/c"], overwrite)
        os._exit(0)
    if not os.waitpid(child, 0)[1]:
        break
    shown = [*folder.glob("maps/*"), *folder.glob("p.html")]
    assert len({path.read_text() for path in shown}) <= 1
    assert len(shown) == 3 or not (folder / "p.html").exists()
    run(folder, "new", ["maps/b", "maps/c"], overwrite)
    assert held(folder) == {"r.json", "p.html", "maps", "maps/b", "maps/c"}, last
print(last)
"""


def write(folder, *names, overwrite=False, **hooks):
    results = ResultsFolder(folder, "r.json", "p.html", ["*.csv"], overwrite, **hooks)
    with results.writing({"of": "rain"}) as staging:
        for name in ("p.html", *names):
            (staging / name).write_text("new")


def held(folder):
    return {path.name for path in folder.iterdir()}


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.parametrize("overwrite", [False, True])
def test_the_same_run_works_after_a_kill_at_any_step(tmp_path, overwrite):
    steps = subprocess.check_output([sys.executable, "-c", KILLS, tmp_path, str(overwrite)])
    assert int(steps) > 10


def test_only_the_earlier_results_are_replaced(tmp_path):
    write(tmp_path, "a.csv")
    for name in ("mine.csv", "a.csv.aux.xml"):
        (tmp_path / name).touch()
    with pytest.raises(RainmapError, match=r"already holds r\.json.*overwrite=True"):
        write(tmp_path, "b.csv")
    write(tmp_path, "b.csv", overwrite=True)
    assert held(tmp_path) == {"r.json", "p.html", "b.csv", "mine.csv"}


def test_like_results_are_renewed_and_others_refused(tmp_path):
    (tmp_path / "r.json").write_text(json.dumps({"tables": ["a.csv"]}))
    (tmp_path / "a.csv").touch()
    write(tmp_path, "b.csv", conflict=lambda _: "", unlisted=lambda record: record["tables"])
    assert held(tmp_path) == {"r.json", "p.html", "b.csv"}
    with pytest.raises(RainmapError, match="holds other results: rain"):
        write(tmp_path, conflict=lambda record: record["of"])


def test_what_a_killed_run_of_the_first_release_left_is_cleared(tmp_path):
    (tmp_path / "r.json").write_text(json.dumps({"files": ["a.csv", "b.csv"]}))
    for name in (".season-partial", ".rainmap-partial-x1"):
        (tmp_path / name).mkdir()
    for name in ("a.csv", ".season-partial/b.csv", ".season-lock", ".r.json.12.rainmap-partial"):
        (tmp_path / name).touch()
    write(tmp_path, "b.csv")
    assert held(tmp_path) == {"r.json", "p.html", "b.csv"}
