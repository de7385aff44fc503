"""A small run of stress.py."""

import stress


def test_mixed_requests_from_64_clients(serve, tiny_models, tmp_path):
    counts, _ = stress.run(serve(*stress.command(tiny_models / "anima", tmp_path), program="faulty"), 200, 64)
    assert all(counts[kind.__name__] > 0 for kind in stress.Storm.WEIGHTS)
    assert counts["device errors"] > 0 and counts["polled job completed"] > 0
