"""A Parquet file gives what the same rows give as JSON lines."""

import datetime
from decimal import Decimal

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from step_datagen import PairFormat, StepError, format_of, read_pairs, read_source_records

STRING_MAP = pa.map_(pa.string(), pa.float32())
NOON = datetime.datetime(2031, 4, 5, 12)
TARGETS = [
    (pa.array([0.1, 2.7], pa.float32()), ["0.1", "2.7"]),
    (pa.array(np.array([0.1], np.float16)), ["0.1"]),
    (pa.array([0.1 + 0.2]), ["0.30000000000000004"]),
    (pa.array([[0.1, None]], pa.list_(pa.float32())), ["[0.1, null]"]),
    (pa.array([[0.1]], pa.large_list(pa.float32())), ["[0.1]"]),
    (pa.array([[0.1, 0.2]], pa.list_(pa.float32(), 2)), ["[0.1, 0.2]"]),
    (pa.array([[("b", 0.1), ("a", None)], []], STRING_MAP), ['{"b": 0.1, "a": null}', "{}"]),
    (pa.array([[(1, "a")]], pa.map_(pa.int8(), pa.string())), ['{"1": "a"}']),
    (pa.array([{"a": 1}, {"b": {"c": "x"}}]), ['{"a": 1}', '{"b": {"c": "x"}}']),
    (pa.array([[{"a": 1}, {"b": True}]]), ['[{"a": 1}, {"b": true}]']),
    (pa.array([{"a": 1, "b": None}]), ['{"a": 1, "b": null}']),
    (pa.array([{"a": 0.1}], pa.struct({"a": pa.float32()})), ['{"a": 0.1}']),
    (pa.array([{"price": Decimal("1.50")}]), ['{"price": 1.50}']),
    (pa.array(["yes", "no"]).dictionary_encode(), ["yes", "no"]),
    (pa.array(["yes"], pa.large_string()), ["yes"]),
    (pa.array(['{"a":1.10}'], pa.json_()), ['{"a": 1.10}']),
    (pa.array([NOON.date()]), ["2031-04-05"]),
    (pa.array([NOON], pa.timestamp("ns")), ["2031-04-05T12:00:00"]),
    (pa.array([1], pa.timestamp("ns")), ["1970-01-01T00:00:00.000000001"]),
    (pa.array([3_000_000], pa.date32()), ["10183-09-21"]),
]
UNUSED = [
    pa.array([2**62], pa.timestamp("ms")),
    pa.array([2**62], pa.timestamp("us", "UTC")),
    pa.array([0], pa.timestamp("us", "Nowhere/Town")),
    pa.array([2**62], pa.duration("s")),
    pa.array([1], pa.duration("ns")),
    pa.array([1], pa.time64("ns")),
    pa.array([[-(10**9)]], pa.list_(pa.date32())),
    pa.array([b"\xff"]),
    pa.array([b"\xff"]).view(pa.string()),
    pa.array([bytes(16)], pa.uuid()),
]


def saved(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), path)
    return path


@pytest.mark.parametrize(("column", "texts"), TARGETS, ids=[texts[0] for _, texts in TARGETS])
def test_a_value_has_its_json_text(tmp_path, column, texts):
    columns = {"source": ["a"] * len(column), "target": column}
    pairs = [("a", text) for text in texts]
    assert read_pairs(saved(tmp_path / "a.parquet", **columns)) == pairs
    assert read_pairs(pa.table(columns)) == pairs


def test_tables_in_memory_have_the_same_values():
    datasets = pytest.importorskip("datasets")
    rows = [{"source": "a", "target": {"x": 1}}, {"source": "b", "target": {"y": 2}}]
    assert read_pairs(datasets.Dataset.from_list(rows)) == read_pairs(rows)
    scores = datasets.Dataset.from_dict({"source": ["a"], "target": np.float32([0.1])})
    assert read_pairs(scores) == read_pairs([("a", np.float32(0.1))]) == [("a", "0.1")]
    assert read_pairs([("a", np.float32([0.1, 0.2]))]) == [("a", "[0.1, 0.2]")]


@pytest.mark.parametrize("column", UNUSED, ids=lambda column: str(column.type))
def test_an_unused_column_stops_nothing(tmp_path, column):
    path = saved(tmp_path / "a.parquet", source=["a"], target=["b"], other=column)
    assert read_pairs(path) == [("a", "b")]
    (record,) = read_source_records([], str(path), "parquet", PairFormat())
    assert msgspec.json.decode(msgspec.json.encode(record.others))["other"]


def test_a_map_has_dotted_names(tmp_path):
    pair = pa.array([[("en", "owl"), ("cy", "tylluan")]], pa.map_(pa.string(), pa.string()))
    columns = PairFormat(source_column="pair.en", target_column="pair.cy")
    assert read_pairs(saved(tmp_path / "a.parquet", pair=pair), columns) == [("owl", "tylluan")]


@pytest.mark.parametrize("name", ["pairs.parquet", "train"])
def test_a_folder_of_parts_is_one_table(tmp_path, name):
    folder = tmp_path / name
    for number in 10, 2, 1:
        saved(folder / f"part.{number}.snappy.parquet", source=[f"s{number}"], target=["t"])
    for bookkeeping in "_SUCCESS", "_metadata", ".part.1.snappy.parquet.crc", "._part.1.parquet":
        (folder / bookkeeping).write_text("x")
    assert format_of(str(folder)) == "parquet"
    assert read_pairs(folder) == [("s1", "t"), ("s2", "t"), ("s10", "t")]


def test_a_partition_is_a_column(tmp_path):
    table = pa.table({"source": ["a", "b"], "target": ["not/so good", "fine"]})
    parquet.write_to_dataset(table, tmp_path, partition_cols=["target"])
    assert read_pairs(tmp_path) == [("b", "fine"), ("a", "not/so good")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train-00000.parquet", "test-00000.parquet"], "several splits"),
        (["split=train/0.parquet", "split=validation/0.parquet"], "several splits"),
        (["part-0.parquet", "_temporary/0/part-1.parquet"], "still being written"),
        (["part-0.parquet", "_delta_log/0.json"], "Delta table"),
        (["part-0.csv"], "holds no Parquet files"),
    ],
)
def test_a_folder_that_is_not_one_whole_table_is_refused(tmp_path, files, message):
    for file in files:
        saved(tmp_path / file, source=["a"], target=["b"])
    with pytest.raises(StepError, match=message):
        read_pairs(tmp_path)
