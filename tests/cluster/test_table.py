import csv
import json
import os
import sys
from concurrent.futures import Future
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pocketrl import PocketError
from pocketrl.cluster import files
from pocketrl.cluster.batch import Batch
from pocketrl.cluster.commands import STDERR, STDOUT, run_command
from pocketrl.cluster.result_store import ResultStore
from pocketrl.cluster.table import read_commands


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def read(text, *template, send=(), cost=None):
    Path("jobs.csv").write_bytes(text.encode())
    return read_commands(Path("jobs.csv"), template, send, cost, Path("out"))


@pytest.mark.parametrize(
    "text",
    [
        'photo name,size\n"a, b",1.5\nc,2\n',
        "\ufeffPHOTO_NAME;Size\r\na, b;1,5\r\n;\r\n\r\nc;2",
        "sep=;\nphoto name;size;;\na, b;1,50E+00;;\nphoto name;size;;\nc;2;;",
        "Holiday photos\n\nPhoto Name\tsize\t\na, b\t1.5\t\n c \t2\t\n",
    ],
)
def test_tables_as_people_save_them(text):
    commands = read(text, "blur", "{photo name}", "{#}.png", cost="size")
    assert [(c.words, c.cost) for c in commands] == [
        (["blur", "a, b", "1.png"], 1.5),
        (["blur", "c", "2.png"], 2),
    ]


@settings(derandomize=True, max_examples=60, suppress_health_check=list(HealthCheck), deadline=None)
@given(st.text("a\"';,|$(){}#` \n\\é*", max_size=12))
def test_a_cell_is_one_argument_whatever_it_holds(cell):
    with Path("jobs.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([["a", "b"], [cell, "1"]])
    (command,) = read_commands(Path("jobs.csv"), ["echo", "{a}", "{b}"], [], None)
    assert command.words == ["echo", cell, "1"]


@pytest.mark.parametrize("costs", ["1,200", "1,5\nx;1.25", "-1", "nan", ""])
def test_a_cost_that_is_ambiguous_or_no_number_is_refused(costs):
    with pytest.raises(PocketError, match=r"line \d: .*(cost|decimal mark)"):
        read(f"a;size\nx;{costs}", "echo", "{a}", cost="size")


@pytest.mark.parametrize(
    ("text", "word"), [("sep=;\nphoto;size\n1;2", "{#}"), ("Photo,\nphoto,size\n1,2", "{photo}")]
)
def test_what_stands_above_the_header_is_never_a_job(text, word):
    (command,) = read(text, "echo", word)
    assert (command.words, command.header) == (["echo", "1"], ["photo", "size"])


def test_the_results_keep_columns_whose_names_repeat_or_are_empty():
    commands = read("a,note,note,,\n1,x,y,z,w", "echo", "{a}")
    with Batch(Path("out"), commands, retry_failed=False) as batch:
        batch.results[1] = {"exit_code": 0}
        header, (row,) = batch.table()
    assert (header[-5:], row[-5:]) == (["a", "note", "note", "", ""], ["1", "x", "y", "z", "w"])


def test_spaces_inside_quotes_belong_to_the_cell():
    for name in ("x", " x"):
        Path(name).touch()
    (command,) = read('a,b,c,d\n" x", "y ""z"" " , w ," 2"', "cat", "{a}", "{b}", "{c}", cost="d")
    assert command.words == ["cat", " x", 'y "z" ', "w"]
    assert (command.inputs.sent, command.cost) == ([" x"], 2)


def test_other_braces_are_text():
    (command,) = read("a\n1", "sh", "-c", "echo ${HOME} {{a}} '{print $1}' {{}}", "sh", "{a}")
    assert command.words[2:] == ["echo ${HOME} {a} '{print $1}' {}", "sh", "1"]


@pytest.mark.parametrize(
    ("text", "template", "cause"),
    [
        ("file\n1", ["cat", "{fiel}"], "Did you mean 'file'"),
        ("a,A\n1,2", ["cat", "{a}"], "More than one column"),
        ("a\n1\n2,3", ["cat", "{a}"], "line 3: The row has more cells"),
        ("a,b,c\nx,y,1\nTotal,,1", ["cat"], "line 3: This looks like a row of totals"),
        ("a,b\nx,1\nTotal,1", ["cat"], "line 3: This looks like a row of totals"),
        ("Title,\na,b\nx,1", ["cat"], "line 2: The row has more cells than the header on line 1"),
        ('a,b\nx,"1\ny,2\nz,"3', ["cat", "{a}"], "line 2: A quote is not closed"),
        ("a\n", ["cat"], "no job"),
        ("", ["cat"], "is empty"),
        ("a\n1", ["sh", "-c", "echo {a}"], "as code"),
        ("a\n1", ["nice", "/bin/bash", "-e", "-lc", "--", "echo {a}"], "as code"),
        ("a\n1", ["python3", "-c", "print({a})"], "as code"),
        ("a\n1", ["bash", "-ce", "echo {a}"], "as code"),
        ("a\n1", ["perl", "-E", "say {a}"], "as code"),
        ("a\n1", ["node", "-p", "1+{a}"], "as code"),
        ("a\n1", ["gzip", "{}"], r"names no column, unlike {a}.*write {{}}"),
        ("a\n1", ["gzip", "{/.}.gz"], "names no column"),
        ("Size (px)\n1", ["blur", "{Size (pix)}"], r"Did you mean 'Size \(px\)'"),
        ("a\n1", ["sort", "-o", "../{a}.txt"], "line 2: '../1.txt' cannot be sent"),
        ("a\n1", ["convert.BAT", "{a}"], "as code"),
        ("a\n../secret", ["cat", "{a}"], "line 2: '../secret' cannot be sent"),
    ],
)
def test_mistakes_are_named(text, template, cause):
    Path("../secret").touch()
    with pytest.raises(PocketError, match=cause):
        read(text, *template)


def test_files_that_the_command_names_are_sent_with_those_that_send_names():
    files.write_files(Path(), dict.fromkeys(["a", "b", "lib/x/y", "unused"], files.File(b"12")))
    (command,) = read("f\na", sys.executable, "{f}", "--with=b", "new", send=["lib"])
    assert command.inputs[:2] == (["a", "b", "lib/x/y"], 6)


@pytest.mark.parametrize("name", ["Size (px)", "% done", "a/b", "price, $", "größe [µm]", "#id"])
def test_any_column_can_be_named(name):
    (command,) = read(f'x,"{name}"\n1,2', "echo", f"{{{name}}}", f"w={{{name}}}", f"{{{{{name}}}}}")
    assert command.words == ["echo", "2", "w=2", f"{{{name}}}"]


@pytest.mark.parametrize("cell", ["$(id)", "`id`", "a;id", "a|id", "'", '"', "a\\", "*", "f(1)"])
@pytest.mark.parametrize(
    "template", [["awk", "BEGIN { print {a} }"], ["bash", "-o", "errexit", "-c", "echo {a}"]]
)
def test_a_cell_that_could_run_as_code_passes_only_as_a_whole_argument(cell, template):
    text = 'a\nplain\n"' + cell.replace('"', '""') + '"'
    with pytest.raises(PocketError, match=r"line 3: .* could run as code. Pass it as a whole"):
        read(text, *template)
    assert read(text, *template[:-1], "{a}")[1].words[-1] == cell


@pytest.mark.parametrize(
    "template",
    [
        ["python3", "train.py", "-c", "{a}"],
        ["python3", "-m", "train", "-c", "configs/{a}.yaml"],
        ["bash", "run.sh", "-c", "--name={a}"],
        ["sh", "-c", "{a}"],
    ],
)
def test_what_is_no_code_passes(template):
    (command,) = read("a\nphoto (1)", *template)
    assert command.words[-1] == template[-1].replace("{a}", "photo (1)")


@pytest.mark.parametrize(
    ("cell", "word", "sent"),
    [
        ("album", "{f}", ["album/a", "album/empty/", "album/linked/b"]),
        ("other", "--from={f}", ["other/b"]),
        ("other", "-I{f}", ["other/b"]),
        ("-n.txt", "{f}", ["-n.txt"]),
        ("c", "if={f}", ["c"]),
        ("c", "{f}[0]", ["c"]),
        ("c", "@{f}", ["c"]),
        ("other", "{f}/new.txt", ["other/"]),
        ("other", "{f}.zip", []),
        ("c", ".", []),
        ("out", "{f}", []),
    ],
)
def test_what_an_argument_names_is_sent(cell, word, sent):
    names = ["album/a", "album/empty/", "other/b", "-n.txt", "c", "out/1/result.json"]
    files.write_files(Path(), dict.fromkeys(names, files.File(b"")))
    Path("album/linked").symlink_to("../other")
    (command,) = read(f"f\n{cell}", "tool", word)
    assert command.inputs.sent == sent


def test_a_folder_that_links_to_itself_is_refused():
    Path("album").mkdir()
    Path("album/again").symlink_to(".")
    with pytest.raises(PocketError, match="links to a folder above it"):
        read("f\nalbum", "ls", "{f}")


def run_here(commands, retry_failed=False):
    """Run a batch with no cluster, and return its failures."""

    class Direct:
        def submit_lazily(self, make, *placement):
            (future := Future()).set_result(make()())
            return future

    with Batch(Path("out"), commands, retry_failed) as batch:
        list(batch.run(Direct(), None))
        return batch.failures()


def python(code, *arguments):
    return sys.executable, "-c", f"import sys, os; {code}", *arguments


def test_an_output_comes_back_although_an_old_one_is_the_same():
    for name in ("1.txt", "old.txt"):
        Path(name).write_text("same")
        os.utime(name, (1e9, 1e9))
    copy = "open(sys.argv[2], 'w').write(open(sys.argv[1]).read()); print(os.stat('1.txt')[8])"
    assert not run_here(read("f\n1.txt", *python(copy, "{f}", "old.txt")))
    assert files.files_under(Path("out/1/files")) == ["old.txt"]
    assert Path("out/1", STDOUT).read_text().strip() == "1000000000"


def test_adding_to_an_old_output_fails_with_the_cause():
    Path("log.txt").write_text("stale ")
    command = python("open(sys.argv[1], 'a').write('new')", "log.txt")
    (failure,) = run_here(read("n\n1", *command))
    assert "added to log.txt" in failure and not Path("out/1/files/log.txt").exists()

    assert not run_here(read("n\n1", *command, send=["log.txt"]), retry_failed=True)
    assert Path("out/1/files/log.txt").read_text() == "stale new"


@pytest.mark.parametrize("word", ["{f}", "--data={f}", "{folder}"])
def test_a_result_is_stale_once_a_file_named_by_an_absolute_path_changes(tmp_path, word):
    (data := tmp_path / "data/a.txt").parent.mkdir()
    data.write_text("one")
    (log := tmp_path / "log").touch()
    table = f"f,folder\n{data},{data.parent}\n{data},{data.parent}"
    command = python("open(sys.argv[1], 'a').write('x')", str(log), word)
    for _ in range(2):  # the log changes, but is no input
        assert not run_here(read(table, *command))
    assert log.read_text() == "xx"

    data.write_text("three")
    with pytest.raises(PocketError, match=r"was made before .*data.* changed"):
        run_here(read(table, *command))


def test_outputs_above_the_limit_stay_on_the_worker_and_the_rest_come_back(monkeypatch, tmp_path):
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    code = "open('big', 'w').write('x' * 2000); open('small', 'w').write('y'); sys.exit('said')"
    (failure,) = run_here(read("n\n1", *python(code)))

    (kept,) = tmp_path.glob("pocketrl-kept-*")
    assert str(kept) in failure and (kept / "files/big").read_text() == "x" * 2000
    assert json.loads(Path("out/1/result.json").read_text())["exit_code"] == 1
    assert Path("out/1", STDERR).read_text().strip() == "said"
    assert Path("out/1/files/small").read_text() == "y"


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{outside}", "", "."])
def test_nothing_is_written_outside_the_output_folder(tmp_path, name):
    with ResultStore(Path("out")) as store, pytest.raises(PocketError, match="leads out"):
        store.put("1", {name.format(outside=tmp_path / "x"): files.File(b"")})
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] in ([], [".lock"])


def test_an_output_folder_has_one_writer_and_no_strangers():
    with ResultStore(Path("out")), pytest.raises(PocketError, match="Another run"):
        ResultStore(Path("out"))
    with pytest.raises(PocketError, match="holds other files"):
        ResultStore(Path())


def test_a_command_returns_what_it_made_or_changed_but_no_links():
    script = "import os; open('b', 'a').write('!'); os.mkdir('d'); open('d/c', 'w')"
    script += "; os.symlink('a', 'e'); os.mkdir('empty')"
    outcome = run_command([sys.executable, "-c", script], dict.fromkeys("ab", files.File(b"1")), 60)
    assert {name: file.data for name, file in outcome.files.items()} == {
        "files/b": b"1!",
        "files/d/c": b"",
        "files/empty/": b"",
        "stdout.txt": b"",
        "stderr.txt": b"",
    }


def test_a_command_that_hangs_or_does_not_exist():
    assert (
        run_command([sys.executable, "-c", "import time; time.sleep(99)"], {}, 0.1).exit_code == 124
    )
    assert "Cannot start no-such-program" in run_command(["no-such-program"], {}, None).error
