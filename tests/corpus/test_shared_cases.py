"""Small awkward inputs that are kept outside the project, each with its right result."""

import json

from ablatory.data.prepare import prepare
from ablatory.errors import InputError


def test_each_case_gives_its_right_result(shared_data, tmp_path):
    folder, wrong = shared_data / "cases", {}
    for case in json.loads((folder / "cases.json").read_text("utf-8")):
        out = tmp_path / case["file"]
        try:
            prepare(folder / case["file"], out, tokenizer="char", text_field=case["args"][1::2])
        except InputError as error:
            if not case.get("may_skip"):
                wrong[case["file"]] = str(error)
            continue
        with (out / "corpus.jsonl").open(encoding="utf-8") as rows:
            text = "".join(json.loads(row)["text"] for row in rows)
        faults = [phrase for phrase in case["contains"] if phrase not in text]
        if faults := faults + [phrase for phrase in case["lacks"] if phrase in text]:
            wrong[case["file"]] = faults
    assert wrong == {}
