from pathlib import Path

from pocketrl.training.runs.folder import Folder


def test_rows_that_excel_kept_out_of_the_metrics_are_written_later(tmp_path, monkeypatch):
    def held(*arguments, **keywords):
        raise PermissionError

    folder, rows = Folder(tmp_path), [{"steps": steps} for steps in range(4)]
    folder.write_metrics(rows[:1])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", held)
        folder.write_metrics(rows[:3])
    folder.write_metrics(rows)

    assert [row["steps"] for row in folder.read_metrics()] == [0, 1, 2, 3]
