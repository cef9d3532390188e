import csv
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pocketrl import PocketError
from pocketrl.cluster import files
from pocketrl.cluster.batch import Batch
from pocketrl.cluster.commands import run_command
from pocketrl.cluster.result_store import ResultStore
from pocketrl.cluster.table import read_commands


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")


def read(text, *template, send=(), cost=None):
    Path("jobs.csv").write_bytes(text.encode())
    return read_commands(Path("jobs.csv"), template, send, cost)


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
@given(st.text("a\"';,|$(){}#` \n\\é*", max_size=12).map(str.strip))
def test_a_cell_is_one_argument_whatever_it_holds(cell):
    with Path("jobs.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["a", "b"], [cell, "1"]])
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


def test_other_braces_are_text():
    (command,) = read("a\n1", "sh", "-c", "echo ${HOME} {{a}} '{print $1}' {}", "sh", "{a}")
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
    assert (command.inputs, command.size) == (["a", "b", "lib/x/y"], 6)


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
    script += "; os.symlink('a', 'e')"
    outcome = run_command([sys.executable, "-c", script], dict.fromkeys("ab", files.File(b"1")), 60)
    assert {name: file.data for name, file in outcome.files.items()} == {
        "files/b": b"1!",
        "files/d/c": b"",
        "stdout.txt": b"",
        "stderr.txt": b"",
    }


def test_a_command_that_hangs_or_does_not_exist():
    assert (
        run_command([sys.executable, "-c", "import time; time.sleep(99)"], {}, 0.1).exit_code == 124
    )
    assert "Cannot start no-such-program" in run_command(["no-such-program"], {}, None).error
