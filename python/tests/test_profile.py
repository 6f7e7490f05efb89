"""`with kernspan.profile()`."""

import asyncio

import kernspan
import pytest
from support import OPS, launch


def calls(profile, table):
    return {row["name"]: row["calls"] for row in profile.report[table]}


def test_a_profile_needs_no_session(monkeypatch):
    with kernspan.profile() as profile:
        assert "not ended" in str(profile)
        with pytest.raises(RuntimeError, match="after its `with`"):
            _ = profile.report
        for number in (1, 2):
            with OPS.task("matmul"):
                launch(number)
    assert (calls(profile, "markers"), calls(profile, "operations")) == (
        {"matmul": 2},
        {"tag": 2},
    )
    assert profile.report["markers"][0]["device_ns"] > 0
    assert not profile.report["incomplete"]
    for columns in (60, 140):
        monkeypatch.setenv("COLUMNS", str(columns))
        assert "matmul" in str(profile) and "tag" in repr(profile)
        assert max(map(len, str(profile).splitlines())) <= columns


def test_names_stay_text_in_a_terminal_and_a_notebook():
    with kernspan.profile() as profile, OPS.task("<script>\x1b[2J"):
        pass
    assert "\x1b" not in str(profile)
    page = profile._repr_html_()
    assert "&lt;script&gt;" in page and page.count("<") == 2


def test_a_profile_in_a_session_a_loop_and_a_failure(finish, run_async):
    async def main():
        with OPS.task("before"):
            pass
        with (
            pytest.raises(ValueError),
            kernspan.profile() as profile,
            OPS.task("inside"),
        ):
            await asyncio.sleep(0)
            raise ValueError
        return profile

    assert calls(run_async(main()), "markers") == {"inside": 1}
    assert finish().paths() == ["before", "inside"]
