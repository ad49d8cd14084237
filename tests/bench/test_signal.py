from provision.bench.signal import figures


def test_percentiles_are_by_rank_and_only_p99_has_the_target():
    found = figures("at the socket", range(2_000_000, 0, -1000), "sparse", 1979)
    assert [(figure.value, figure.missed) for figure in found] == [
        (1000, False),
        (1980, True),
        (1998, False),
    ]
    assert [figure.note for figure in found] == ["2,000 requests, sparse", "", ""]


def test_a_percentile_that_rests_on_one_request_says_so():
    assert "the slowest request" in figures("here", range(500), "")[2].note
