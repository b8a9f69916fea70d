"""`pixelshot compare`: tolerances, support sensitivity, and the parsing of results.csv."""

import pandas as pd
import pytest
from repository import ROOT

from pixelshot.pipeline.commands.compare import compare_results
from pixelshot.pipeline.errors import PipelineError

HEADER = "experiment,entrant,image_size,budget,shots,seed,test_nll"
RESULTS_PATH = ROOT / "reports/small/results.csv"


@pytest.mark.parametrize(
    ("measured_row", "should_pass"),
    [
        ("NA,a,8,,1,0,1.019", True),
        ("NA,a,8,,1,0,0.979", False),
        ("NA,a,8,,1,0,", False),
        ("NA,a,8,,2,0,1", False),
    ],
)
def test_compare_requires_nll_within_tolerance(tmp_path, measured_row, should_pass):
    (tmp_path / "expected.csv").write_text(f"{HEADER}\nNA,a,8,,1,0,1\n", encoding="utf-8-sig")
    (tmp_path / "measured.csv").write_text(f"{HEADER}\n{measured_row}\nother,a,8,5,1,0,1\n")
    assert compare_results(tmp_path / "expected.csv", tmp_path / "measured.csv", 0.02).passed.tolist() == [
        should_pass
    ]


def test_tolerance_column_overrides_default(tmp_path):
    rows = pd.read_csv(RESULTS_PATH).head(3)
    rows.assign(test_nll=1.05 * rows.test_nll, tolerance=[0.1, None, 0.01]).to_csv(tmp_path / "expected.csv")
    comparison = compare_results(tmp_path / "expected.csv", RESULTS_PATH, 0.06)
    assert comparison.passed.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("measured_cells", "expected_passes"),
    [
        (["1,0.0002", "0.99,0.1"], [True, True]),
        (["1,0.00009", "0.99,"], [False, False]),
        (["1,0.01", "1,0.01"], [False, False]),
    ],
    ids=["sensitive", "insensitive_or_missing", "constant_over_shots"],
)
def test_compare_requires_effect_of_supports(tmp_path, measured_cells, expected_passes):
    template = f"{HEADER},support_sensitivity\nx,a,8,,1,0,{{}}\nx,a,8,,2,0,{{}}\n"
    (tmp_path / "expected.csv").write_text(template.format("1,0.01", "0.99,0.01"))
    (tmp_path / "measured.csv").write_text(template.format(*measured_cells))
    assert (
        compare_results(tmp_path / "expected.csv", tmp_path / "measured.csv", 0.02).passed.tolist()
        == expected_passes
    )


@pytest.mark.parametrize(
    ("title", "options"),
    [
        ("", {"sep": ";"}),
        ("", {"sep": ";", "decimal": ",", "lineterminator": "\r\n"}),
        ("", {"sep": ",", "decimal": ","}),
        ("Results\n\n", {"sep": "\t"}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_spreadsheet_export_has_same_values(tmp_path, title, options, encoding):
    rows = pd.read_csv(RESULTS_PATH)
    text = title + rows.rename(columns={"test_nll": "Test NLL"}).to_csv(index=False, **options)
    (tmp_path / "expected.csv").write_bytes(text.encode(encoding))
    comparison = compare_results(tmp_path / "expected.csv", RESULTS_PATH, 0)
    assert (
        comparison.expected.tolist() == comparison.measured.tolist() == pytest.approx(rows.test_nll.tolist())
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("x,a,8,110.000,1,0,1", "line 2: budget is '110.000'.*ambiguous"),
        ("x,a,8,,1,0,#REF!", "line 2: test_nll is '#REF!'"),
        ("x,a,8,,1,0,0,5", "line 2: 8 cells for 7 columns"),
        ("x,a,8,,1,0,1\nx,a,8,,1,0,2", "line 3: an earlier row has other values"),
    ],
)
def test_invalid_row_error_gives_line_number(tmp_path, rows, message):
    (tmp_path / "expected.csv").write_text(f"{HEADER}\n{rows}\n")
    with pytest.raises(PipelineError, match=message):
        compare_results(tmp_path / "expected.csv", RESULTS_PATH, 0.02)


@pytest.mark.parametrize("text", ["", "a,b\n1,2\n", f"{HEADER}\n"])
def test_file_without_results_is_rejected(tmp_path, text):
    (tmp_path / "expected.csv").write_text(text)
    with pytest.raises(PipelineError, match=r"expected\.csv"):
        compare_results(tmp_path / "expected.csv", RESULTS_PATH, 0.02)
