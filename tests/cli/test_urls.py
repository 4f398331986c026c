import pytest


@pytest.mark.parametrize(
    "command",
    [
        "train absent --gauges absent -o",
        "tune absent --gauges absent -o",
        "forecast train absent -o",
        "download power --at absent -o",
        "demo",
    ],
)
def test_a_url_is_no_output(rainmap, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = rainmap(*command.split(), "s3://bucket/out")
    assert (result.exit_code, "s3://bucket/out" in result.stderr) == (2, True)
    assert not list(tmp_path.iterdir())
