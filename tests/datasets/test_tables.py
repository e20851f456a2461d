"""Tables as people save them, read through the manifest recipe."""

import csv
import io
import json

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from vcodes.datasets import files, find_examples, formats
from vcodes.errors import InputError

CLEAN = """path,start,stop,label,split,score,clip_name
a.mp4,0,1.5,007,train,0.25,NA
b.mp4,61.25,1234.5,NA,test,1500.5,007
a.mp4,2,,-abc,train,3,-abc
"""
RECORDS = [
    {"path": "a.mp4", "start": 0, "stop": 1.5, "label": "007", "split": "train", "score": 0.25},
    {
        "path": "b.mp4",
        "start": 61.25,
        "stop": 1234.5,
        "label": "NA",
        "split": "test",
        "score": 1500.5,
    },
    {"path": "a.mp4", "start": 2, "stop": None, "label": "-abc", "split": "train", "score": 3},
]
RECORDS = [
    row | {"clip_name": name} for row, name in zip(RECORDS, ["NA", "007", "-abc"], strict=True)
]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",").replace(",mp4", ".mp4")
SPELLINGS = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "grouped digits": EUROPEAN.replace("1234,5", "1.234,5").replace("1500,5", "1.500,5"),
    "header case": CLEAN.replace("path,start,stop", " Path ,START,End Time").replace("p_n", "p N"),
    "title": "My clips\nFile,clips.csv\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "joined files": CLEAN + CLEAN,
    "clock times": CLEAN.replace("61.25", "01:01.25").replace("1234.5", "00:20:34.50"),
    "windows paths": CLEAN.replace("a.mp4", ".\\a.mp4"),
    "split spellings": CLEAN.replace("train", "Training").replace("test", "TEST"),
}


@pytest.fixture
def read(root, lay):
    def read(content, name="table.csv"):
        lay("a.mp4", "b.mp4")
        lay(name, holding=content)
        return find_examples("manifest", root / name)

    return read


def test_a_clean_table(read):
    dataset = read(CLEAN)
    assert dataset.classes == ["-abc", "007", "NA"]
    columns = ["video", "start", "stop", "label", "split", "score", "clip_name"]
    assert dataset.examples[columns].fillna({"stop": -1}).to_numpy().tolist() == [
        ["a.mp4", 0, 1.5, 1, "train", 0.25, "NA"],
        ["a.mp4", 2, -1, 0, "train", 3, "-abc"],
        ["b.mp4", 61.25, 1234.5, 2, "test", 1500.5, "007"],
    ]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_another_spelling_gives_the_same_examples(read, spelling):
    pd.testing.assert_frame_equal(read(SPELLINGS[spelling]).examples, read(CLEAN).examples)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", "\r\n\r\n".join(map(json.dumps, RECORDS))),
        ("t.json", json.dumps(RECORDS)),
        ("t.parquet", pd.DataFrame(RECORDS, index=[7, 3, 4]).to_parquet()),
        ("t.csv", pd.DataFrame(RECORDS).to_csv()),
    ],
    ids=["jsonl", "json", "parquet", "pandas"],
)
def test_another_format_gives_the_same_examples(read, name, content):
    pd.testing.assert_frame_equal(read(content, name).examples, read(CLEAN).examples)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('path,stop\n\na.mp4,"1,234"\n', "row 3: stop '1,234' could be 1234 or 1.234"),
        ("path;start;stop\na.mp4;0,5;1.234\n", "row 2: stop '1.234' could be 1234 or 1.234"),
        ("path,start\na.mp4,1,5\n", "row 2: 3 cells under 2 headings"),
        ("path,start\na.mp4,00:00:01:12\n", "row 2: start '00:00:01:12' is neither seconds"),
        ("path,start\na.mp4,00:61:00\n", "row 2: start '00:61:00' is neither seconds"),
        ("path,start\na.mp4,-1\n", "row 2: start '-1' is not between 0 and"),
        ("title\npath,start,stop\na.mp4,2,2\n", "row 3: stop '2' is not later than start"),
        ('path,note\na.mp4,"two\nlines"\n,x\n', "row 4: path is empty"),
        ('path,note\na.mp4,"open\nb.mp4,x\n', "row 2: .* Is a quote left open"),
        ("path,label\na.mp4,cat\nb.mp4,Cat\n", "row 3: label 'Cat' may or may not be .* 'cat'"),
        ("path,label\na.mp4,1000000\n", "row 2: label '1000000' is not from 0 to 999,999"),
        ("path,task\na.mp4,x\nb.mp4,\n", "row 3: task is empty"),
        ("path,split\na.mp4,test\nb.mp4,\n", "row 3: split is empty"),
        ("path,split\na.mp4,../x\n", "row 2: split '../x' cannot name a split"),
        ("path,Label,label\na.mp4,1,2\n", "has two columns named label"),
        ("movie,label\na.mp4,1\n", "no column named path. Its header seems to be 'movie', 'label'"),
        ("path\nb.mp4\ncafé.mp4\n".encode("cp1252"), "row 3: the text is not UTF-8"),
        ("", "It is empty"),
    ],
)
def test_a_fault_is_named_by_file_row_and_cause(read, content, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", '{"path": "a.mp4"}\n\n{"path": \n', "row 3: not valid JSON"),
        ("t.jsonl", '"a.mp4"\n', "row 1: expected a JSON object"),
        ("t.parquet", "path\na.mp4\n", "not a readable Parquet file"),
        ("t.xlsx", "PK", 'Save it as "CSV UTF-8"'),
    ],
)
def test_faults_of_other_formats(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_other_values_settle_a_decimal_mark(read):
    assert read("path;start\na.mp4;1,234\n").examples["start"][0] == 1.234
    assert read("path;start\na.mp4;1.234\n").examples["start"][0] == 1.234
    assert read('path,start,stop\na.mp4,"0,5","1,234"\n').examples["stop"][0] == 1.234


def test_carried_text_is_not_mistaken_for_a_number(read):
    row = read('path,tags,host,code\na.mp4,"1,2",192.168.100.200,12e4\n').examples.iloc[0]
    assert row[["tags", "host", "code"]].tolist() == ["1,2", "192.168.100.200", "12e4"]


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (files, "MAX_TABLE_BYTES"),
        (formats, "MAX_ROWS"),
        (formats, "MAX_CELLS"),
        (formats, "MAX_COLUMNS"),
    ],
)
@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_a_table_past_a_limit_is_refused(read, monkeypatch, module, limit, name):
    frame = pd.DataFrame(RECORDS)
    forms = {
        "t.csv": CLEAN,
        "t.jsonl": frame.to_json(orient="records", lines=True),
        "t.parquet": frame.to_parquet(),
    }
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match="the limit"):
        read(forms[name], name)


ROWS = st.tuples(
    st.sampled_from(["a.mp4", "b.mp4"]),
    st.integers(0, 500_000),
    st.sampled_from(["007", "NA", "-abc", 'a "b"; c, d', "x|y", "x"]),
    st.sampled_from(["train", "test"]),
)


def saved(rows, separator, time):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(["path", "start", "label", "split"])
    writer.writerows((path, time(cs), label, split) for path, cs, label, split in rows)
    return text.getvalue()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(ROWS, min_size=1, max_size=8, unique=True), st.data())
def test_a_row_keeps_its_key_whatever_the_other_rows_and_the_spelling(read, rows, data):
    def keys(dataset):
        return {
            (row.video, round(row.start * 100), dataset.classes[row.label], row.split): row.example
            for row in dataset.examples.itertuples()
        }

    whole = keys(read(saved(rows, ",", lambda cs: cs / 100)))
    assert set(whole) == set(rows)
    assert len(set(whole.values())) == len(rows)

    part = data.draw(st.permutations(rows))[: data.draw(st.integers(1, len(rows)))]
    times = [
        lambda cs: f"{cs // 100},{cs % 100:02}",
        lambda cs: f"{cs // 360000:02}:{cs // 6000 % 60:02}:{cs // 100 % 60:02}.{cs % 100:02}",
    ]
    text = saved(part, data.draw(st.sampled_from(",;\t")), data.draw(st.sampled_from(times)))
    assert keys(read(text)) == {row: whole[row] for row in part}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(
    st.sampled_from(["start", "label", "task", "split", "frame_rate", "x"]),
    st.text('01.,:-e" ;\n\0é'),
)
def test_any_cell_is_read_or_refused_by_name(read, column, text):
    try:
        assert len(read(f"path,{column}\na.mp4,{text}").examples) == 1
    except InputError as error:
        assert "table.csv, row" in str(error)
