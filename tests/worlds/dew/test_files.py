"""Scenario and job files: what they mean, and how wrong ones are refused."""

import pytest

from pocketrl import PocketError
from pocketrl.worlds.dew.formats.read_csv import read_jobs
from pocketrl.worlds.dew.world import load
from tests.worlds.dew.helpers import make, play, tables, write

TOML = """\
[[devices]]
model = "lg-l9"
count = 2
charge = 50

[[devices]]
name = "pi"
speed = 9e7

[jobs]
count = 30
"""
CSV = """\
id,arrival_s,ops,input_bytes,output_bytes
a,0.5,2000000,1500,0
b,1200.25,30,1048576,12
"""
ROWS = [(500, 2e6, 1500, 0), (1_200_250, 30, 1_048_576, 12)]
CNF = {
    "s.cnf": ";networkEnergyManagementEnable: true\n;nodeFile\nin/nodes\n;batteryFile\n"
    "in/idle; p\n;batteryFullCpuUsageFile\nin/busy; p\n;wifiSignalStrength\n-50; p\n-80; b\n"
    ";jobsEvent\nin/jobs\n",
    "nodes": "b;2000;1;INF\np;1000;1;50;1000\n",
    "idle": "ADD_NODE;1\nNEW_BATTERY_STATE_NODE;0;0;9900000\nLEFT_NODE;99000000\n",
    "busy": "NEW_BATTERY_STATE_NODE;0;0;9900000\nNEW_BATTERY_STATE_NODE;1000;0;9800000\n",
    "jobs": "# id;ops;arrival;input;output\n7;60000;1;1;1\n1;END_JOB_BURST\n8;1000;1;1;1\n",
}


def write_cnf(folder, name="", old="", new=""):
    (folder / "in").mkdir()
    for file, text in CNF.items():
        write(folder / "in", text.replace(old, new) if file == name else text, file)
    return folder / "in" / "s.cnf"


def test_toml_devices_keep_their_order_and_figures(tmp_path):
    scenario = load(write(tmp_path, TOML))

    found = [(d.name, d.speed, d.charge, bool(d.battery)) for d in scenario.devices]
    phone = (56_433_700, 50, True)
    assert found == [("lg-l9-1", *phone), ("lg-l9-2", *phone), ("pi", 9e7, 100, False)]
    assert scenario.workload.count == (30, 30) and not scenario.original


def test_a_measured_link_replaces_the_signals_rate(tmp_path):
    text = "[[devices]]\nspeed = 1\nlink_mbps = 8\n[jobs]\ncount = 1\nops = 0\n"
    envs = make(write(tmp_path, text + "input_bytes = 3e6\noutput_bytes = 1e5"))

    assert play(envs, "rr")["mean_turnaround_s"][0] == pytest.approx(3.1, abs=0.005)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"lg-l9"', '"lg-19"', r"line 2: Unknown model 'lg-19'. Did you mean 'lg-l9'"),
        ("charge", "chrage", r"line 4: Unknown key 'chrage'. Did you mean 'charge'"),
        ("50", "150", r"line 4: charge must be a number from 1 to 100, not 150"),
        ("count = 2", "count = 1e9", r"line 3: count must be a whole number from 0 to 10,000"),
        ("count = 30", "count = 2000000", r"line 11: count must be .* to 1,000,000"),
        ("count = 30", "count = [9, 3]", r"line 11: count must be \[least, greatest\]"),
        ("count = 30", "count = 9999\ninput_bytes = 1e12", r"line 10: The jobs move about"),
        ("count = 30", 'file = "no.csv"', r"line 11: Cannot read .*no.csv"),
        ("9e7", "9e7\nsignal = -60", r"line 9: The signal must be one of -50, -80"),
        ("9e7", "9e7\ncharge = 20", r"line 6: A device on a battery also needs battery_wh"),
        ("speed = 9e7", "", r"line 6: A device needs a speed, or a model"),
        ("9e7", "nan", r"line 8: speed must be a number"),
        ("9e7", "", r"not valid TOML.*line 8"),
        ("= 9e7", "=\xa09e7", r"not valid TOML.*The line is 'speed =.xa09e7'"),
        ('"pi"', r'"pi\u001b[2J"', r"line 7: The name .* holds a control character"),
        ("[jobs]", "[job]", r"line 10: Unknown key 'job'. Did you mean 'jobs'"),
        ("[[devices]]\nmodel", "version = 2\n[[devices]]\nmodel", r"version 2.* Upgrade"),
    ],
)
def test_a_wrong_toml_file_is_refused_with_its_line(tmp_path, old, new, message):
    with pytest.raises(PocketError, match=f"scenario.toml.*{message}"):
        load(write(tmp_path, TOML.replace(old, new)))


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t"),
        "sep=;\n" + CSV.replace(",", ";").replace("\n", ";;;\n"),
        CSV.replace("1500", "1.500E+03"),
        CSV.replace("\nb", "\n" + CSV.splitlines()[0] + "\nb"),
        CSV + "# checked\nTotal,1200.75,2000030,1050076,12\n",
        "Jobs for May,,,,\n,,,,\n" + CSV + ",,,,\n\n",
        CSV.replace("arrival_s", " Arrival (s) ").replace("input_bytes", "INPUT BYTES"),
        CSV.replace("2000000", "2.00E+06").replace("1500", '"1,500"'),
        CSV.replace(",", ";").replace(".", ",").replace("1048576", "1.048.576"),
        "note,output_bytes,input_bytes,ops,arrival_ms,id\nx,0,1500,2e6,500,a\n,12,1048576,30,1200250,b",
    ],
)
def test_a_job_file_reads_the_same_however_it_was_saved(tmp_path, text):
    jobs = read_jobs(write(tmp_path, text, "jobs.csv"))

    assert (jobs.ids, jobs.jobs.tolist()) == (["a", "b"], ROWS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: Found no header"),
        (CSV.replace("input_bytes", "inptu_bytes"), "line 1: .*input_bytes.*'inptu_bytes'"),
        (CSV.replace(",30,", ",lots,"), "line 3: ops must be a number .* not 'lots'"),
        (CSV.replace(",1500,", ",-1,"), "line 2: input_bytes must be a whole number"),
        (CSV.replace(",12\n", "\n"), "line 3: output_bytes must be"),
        (CSV.replace("0.5", "0,5"), "line 2: The row has more cells than the header"),
        ("arrival_s;ops;input_bytes;output_bytes\n1,234;1;1;1", "line 2: '1,234' could have"),
        ('arrival_s,ops,input_bytes,output_bytes\n"1,234",1,1,1', "line 2: '1,234' could have"),
        (CSV.replace("bytes\n", "bytes,note\n").replace(",0\n", ',0,"5 in\n'), "line 2: A quote"),
        (CSV.splitlines()[0], "lists no jobs"),
        (CSV.replace("1200.25", "1700000000"), "arrival_s mixes timestamps with times since"),
        ("arrival_ms,ops,input_bytes,output_bytes\n1700000000,1,1,1", "timestamp in seconds"),
    ],
)
def test_a_wrong_job_file_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(PocketError, match=f"jobs.csv.*{message}"):
        read_jobs(write(tmp_path, text, "jobs.csv"))


def of_a_phone(folder, column, first, gap):
    rows = "".join(f"{time},56e6,0,0\n" for time in (first + gap, first))
    write(folder, f"{column},ops,input_bytes,output_bytes\n{rows}", "jobs.csv")
    return write(folder, '[[devices]]\nmodel = "lg-l9"\n[jobs]\nfile = "jobs.csv"')


@pytest.mark.parametrize(
    "times", [("arrival_s", 1_700_000_000.25, 2.5), ("arrival_ms", 1_700_000_000_250, 2500)]
)
def test_timestamps_count_from_the_earliest(tmp_path, times):
    envs = make(of_a_phone(tmp_path, *times))

    assert play(envs, "greedy")["lost_share"][0] == 0
    assert tables(envs)["jobs"]["arrival_ms"].tolist() == [2500, 0]


def test_jobs_that_begin_after_every_battery_is_flat_are_refused(tmp_path):
    assert load(of_a_phone(tmp_path, "arrival_s", 46 * 3600, 1)).workload.count == (2, 2)
    with pytest.raises(PocketError, match=r"line 4: .* after 47\.0 hours.* flat or left by 46\.4"):
        load(of_a_phone(tmp_path, "arrival_s", 47 * 3600, 1))


def test_a_cnf_file_finds_its_parts_from_another_folder(tmp_path):
    envs = make(write_cnf(tmp_path))

    play(envs, "rr")

    # The hash table puts p first. With no LEFT_NODE, the last slope goes on: 50% lasts 50 s.
    jobs = tables(envs)["jobs"]
    assert jobs["job_id"].tolist() == ["7", "8"] and jobs["device"].tolist() == ["p", "b"]
    assert jobs["outcome"].tolist() == ["killed_running", "completed"]
    assert jobs["finish_ms"][0] == pytest.approx(50_000, abs=5)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("s.cnf", ";nodeFile", ";nodefile", r"s.cnf, line 2: .* Did you mean 'nodeFile'"),
        ("s.cnf", ";jobsEvent", ";link\n;jobsEvent", r"line 11: The section ;link is not supp"),
        ("s.cnf", "-80; b\n", "", r"'b' has no line under ;wifiSignalStrength"),
        ("s.cnf", "in/idle", "in/none", r"s.cnf, line 5: Cannot read"),
        ("nodes", ";50;", ";100;", r"nodes, line 2: The start charge is above 99%"),
        ("nodes", "b;", "p;", r"nodes, line 2: The device 'p' is also on line 1"),
        ("jobs", "7;60000;1", "7;60000;0", r"jobs, line 2: The arrival time must be"),
        ("jobs", "8;1000", "8", r"jobs, line 4: Expected `id;ops"),
        ("busy", "9800000", "9950000", r"busy, line 2: .* the charge must fall"),
    ],
)
def test_a_wrong_cnf_file_is_refused_with_its_line(tmp_path, name, old, new, message):
    with pytest.raises(PocketError, match=message):
        load(write_cnf(tmp_path, name, old, new))


def test_numbering_passes_over_a_name_that_is_taken(tmp_path):
    text = TOML.replace('"pi"', '"lg-l9-1"')
    names = [device.name for device in load(write(tmp_path, text)).devices]
    assert names == ["lg-l9-2", "lg-l9-3", "lg-l9-1"]


@pytest.mark.parametrize(
    "old, new", [("\n", ";;\r\n;;;;;;\r\n"), ("8;1000;1;1;1", "8;1000;1;1;1\nTotal;61000;2;2;2")]
)
def test_a_cnf_job_file_may_be_padded_or_summed_by_a_spreadsheet(tmp_path, old, new):
    jobs = load(write_cnf(tmp_path, "jobs", old, new)).workload
    assert (jobs.ids, jobs.jobs["ops"].tolist()) == (["7", "8"], [60000, 1000])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(("read", "text"), [(load, TOML), (read_jobs, CSV)])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding, read, text):
    (path := tmp_path / "file.toml").write_text(f"# Café\n{text}", encoding)
    with pytest.raises(PocketError, match="line 1: This is not UTF-8"):
        read(path)
